//! A caller's test of whether a survey has heard enough.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rollcall_schemas::model::Cluster;

/// Says whether some nodes are all that the caller needs.
#[derive(Clone)]
pub(crate) struct Sufficiency(Arc<dyn Fn(Cluster) -> BoxFuture<'static, bool> + Send + Sync>);

impl Sufficiency {
    pub(crate) fn new<F>(test: impl Fn(Cluster) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        Self(Arc::new(move |cluster| Box::pin(test(cluster))))
    }

    pub(crate) async fn holds_for(&self, cluster: Cluster) -> bool {
        (self.0)(cluster).await
    }
}

impl fmt::Debug for Sufficiency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Sufficiency")
            .finish_non_exhaustive()
    }
}
