//! The service's routes, each with its method and path.

use hyper::Method;

/// Defines [`Route`] from a table, so that a route is one line.
macro_rules! routes {
    ($($(#[$doc:meta])+ $name:ident: $method:ident $path:literal,)+) => {
        /// One operation of the service.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Route {
            $($(#[$doc])+ $name,)+
        }

        impl Route {
            /// Every route.
            pub const ALL: &[Self] = &[$(Self::$name),+];

            /// The HTTP method that the route takes.
            pub fn method(self) -> Method {
                match self {
                    $(Self::$name => Method::$method,)+
                }
            }

            /// The route's path, in which one segment may be a `{parameter}`.
            pub fn template(self) -> &'static str {
                match self {
                    $(Self::$name => $path,)+
                }
            }
        }
    };
}

routes! {
    /// All that is known of each node.
    Nodes: GET "/v1/nodes",
    /// All that is known of one node.
    Node: GET "/v1/nodes/{name}",
    /// Each node in a few figures.
    Summary: GET "/v1/summary",
    /// What the doctor finds.
    Findings: GET "/v1/findings",
    /// The daemons, for Prometheus's service discovery.
    Targets: GET "/v1/targets",
    /// A stream of the nodes' state changes.
    Events: GET "/v1/events",
    /// Places a request, and claims nothing.
    Map: POST "/v1/map",
    /// The claims and the drains.
    Claims: GET "/v1/claims",
    /// Places a request, and claims the placement.
    Claim: POST "/v1/claims",
    /// Ends a claim.
    Release: DELETE "/v1/claims/{id}",
    /// Makes a claim last as long again.
    Renew: POST "/v1/claims/{id}/renew",
    /// Says that a claim's job has got all its nodes, and which of them hold the claim themselves.
    Confirm: POST "/v1/claims/{id}/confirm",
    /// The drains.
    Drains: GET "/v1/drains",
    /// Keeps jobs off some nodes.
    Drain: POST "/v1/drains",
    /// Lets jobs onto drained nodes again.
    Resume: POST "/v1/resume",
    /// Whether the service can read its store.
    Health: GET "/healthz",
    /// The cluster's and the service's metrics.
    Metrics: GET "/metrics",
    /// The description of these routes.
    OpenApi: GET "/openapi.json",
    /// The web page.
    Page: GET "/",
    /// A file of the web page, or data for its scripts.
    PageFile: GET "/page/{file}",
}

impl Route {
    /// Whether the route changes claims or drains, and so needs a token or the Unix socket.
    pub fn changes_state(self) -> bool {
        matches!(
            self,
            Self::Claim | Self::Release | Self::Renew | Self::Confirm | Self::Drain | Self::Resume
        )
    }

    /// The route's path, with `parameter` filled in if it has one.
    pub(crate) fn path_with(self, parameter: &str) -> String {
        match self.around_parameter() {
            Some((before, after)) => format!("{before}{parameter}{after}"),
            None => self.template().to_owned(),
        }
    }

    /// Returns the parameter in `path`, or `None` if the path is not this route's. For a route
    /// without a parameter, the result is empty.
    pub fn match_path(self, path: &str) -> Option<&str> {
        let Some((before, after)) = self.around_parameter() else {
            return (path == self.template()).then_some("");
        };
        let parameter = path.strip_prefix(before)?.strip_suffix(after)?;
        let is_one_segment = !parameter.is_empty() && !parameter.contains('/');
        is_one_segment.then_some(parameter)
    }

    /// The parts of the template before and after its `{parameter}`.
    fn around_parameter(self) -> Option<(&'static str, &'static str)> {
        let (before, rest) = self.template().split_once('{')?;
        let (_name, after) = rest.split_once('}')?;
        Some((before, after))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_the_client_writes_matches_only_its_own_template() {
        for route in Route::ALL {
            let path = route.path_with("abc");
            for other in Route::ALL {
                let is_same_path = other.template() == route.template();
                assert_eq!(other.match_path(&path).is_some(), is_same_path, "{path}");
            }
        }
        assert_eq!(Route::Renew.match_path("/v1/claims/abc/renew"), Some("abc"));
    }
}
