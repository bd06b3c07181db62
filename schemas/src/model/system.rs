//! The `system` group: which machine this is, its clock, and who is logged in.

use std::sync::Arc;

elements! {
    /// The sections of the `system` group.
    System {
        children {
            identity: Option<Identity> = "identity",
            time: Option<Time> = "time",
            users: Option<Arc<Users>> = "users",
        }
    }
}

sections! {
    /// Which machine this is.
    Identity {
        children {
            /// The host name.
            hostname: Option<String> = "hostname",
            /// The address at which the node was reached. Over loopback or a pipe, this is the
            /// first `address` of its capability.
            hostip: Option<String> = "hostip",
        }
    }

    /// The node's clock. It is not used to judge freshness.
    Time {
        attributes {
            /// Milliseconds since 1970-01-01 00:00 UTC.
            unix_ms: Option<u64>,
            /// The same time, in RFC 3339 form.
            utc: Option<String>,
        }
    }

    /// Who is logged in.
    Users {
        attributes {
            /// Whether someone is logged in at the machine's own keyboard.
            at_console: Option<bool>,
            /// Time since the last key press at the console, or since a desktop's screens went
            /// dark, in seconds. Absent if nobody is there, or if a desktop is on screen.
            console_idle_s: Option<u64>,
        }
        children {
            sessions: Vec<Session> = "session",
        }
    }
}

elements! {
    /// One login.
    Session {
        attributes {
            /// The user's name.
            user: Option<String>,
            /// The terminal or display, such as `pts/0` or `:0`.
            line: Option<String>,
            /// Where the user came from.
            from: Option<String>,
            /// The time of the login, in seconds since 1970.
            login_unix_s: Option<u64>,
            /// Time since the last key press on the login's terminal, in seconds.
            idle_s: Option<u64>,
        }
    }
}
