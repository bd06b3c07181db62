//! The `system` group: which machine this is, and its clock.

elements! {
    /// The sections of the `system` group.
    System {
        children {
            identity: Option<Identity> = "identity",
            time: Option<Time> = "time",
        }
    }
}

sections! {
    /// Which machine this is.
    Identity {
        children {
            /// The host name.
            hostname: Option<String> = "hostname",
            /// The address at which the node was reached; over loopback or a pipe, its first other one.
            hostip: Option<String> = "hostip",
        }
    }

    /// The node's clock. It is not used to judge freshness.
    Time {
        attributes {
            /// Milliseconds since 1970-01-01 00:00 UTC.
            unix_ms: Option<u64>,
            /// The same, in RFC 3339 form.
            utc: Option<String>,
        }
    }
}
