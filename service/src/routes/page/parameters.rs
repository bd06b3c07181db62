//! The query string of a request for the page's data.

use rollcall_client::api::Refusal;

use crate::routes::call::Call;

/// The names and values of a query string, decoded.
pub(super) struct Parameters(pub(super) Vec<(String, String)>);

impl Parameters {
    pub(super) fn of(call: &Call) -> Self {
        let text = call.head.uri.query().unwrap_or_default();
        Self(
            form_urlencoded::parse(text.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    /// The first value of a parameter.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    pub(super) fn require(&self, name: &str) -> Result<&str, Refusal> {
        let value = self.get(name);
        value.ok_or_else(|| Refusal::usage(format!("{name}: it is needed")))
    }
}
