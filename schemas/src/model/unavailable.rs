//! How a section says what it could not read, so that an unknown is never taken for a zero.

use std::fmt;

elements! {
    /// Something that a section could not read. What it would have given is absent.
    Unavailable [rare] {
        attributes {
            /// The source that did not deliver, such as `stat` or `gpu`.
            source: Option<String>,
            /// The kind of failure.
            code: Option<UnavailableCode>,
            /// What the failure shows to be wrong with the node, where that is known. Older
            /// daemons do not send it.
            fault: Option<Fault>,
            /// The cause, for a person.
            reason: Option<String>,
        }
    }
}

keywords! {
    /// Why a source did not deliver.
    UnavailableCode {
        /// The source is being read. Ask again.
        Pending = "pending",
        /// The source did not answer in time.
        Timeout = "timeout",
        /// The source could not be read or understood.
        Failed = "failed",
        /// The daemon does not tell this client.
        Withheld = "withheld",
    }
}

keywords! {
    /// A fault of the node that the failure of a source has revealed.
    Fault {
        /// A benchmark's check of its own result failed, so the hardware is suspect.
        WrongResult = "wrong_result",
        /// The GPU driver in the kernel is of another version than its library, as after an upgrade
        /// without a reboot. No job can use a GPU.
        DriverMismatch = "driver_mismatch",
        /// A vendor's tool is installed, but the PCI bus has no GPU of that vendor.
        NoGpu = "no_gpu",
        /// Any other fault. In JSON, a word that only a later release knows is read as this.
        #[serde(other)]
        Other = "other",
    }
}

impl Unavailable {
    /// The `source` that stands for a node's GPUs.
    pub const GPUS: &str = "gpu";
    /// The `source` that stands for the claims that jobs hold on a node.
    pub const CLAIMS: &str = "claims";
    /// The `source` that stands for the limits of single users.
    pub const USER_LIMITS: &str = "user_limits";
    /// The source of the limits that systemd will give a user who is not logged in.
    #[doc(hidden)]
    pub const USER_DROP_INS: &str = "user_drop_ins";

    /// Whether the source that could not be read is the GPUs.
    pub fn is_of_gpus(&self) -> bool {
        self.source.as_deref() == Some(Self::GPUS)
    }

    /// Whether the source is the benchmark of one GPU. Those are called `gpu0`, `gpu1` and so on.
    #[doc(hidden)]
    pub fn is_of_a_gpus_benchmark(&self) -> bool {
        let source = self.source.as_deref().unwrap_or_default();
        let number = source.strip_prefix(Self::GPUS);
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    }

    /// Says that `source` did not deliver, and why.
    pub fn new(source: &str, code: UnavailableCode, reason: impl Into<String>) -> Self {
        Self {
            source: Some(source.into()),
            code: Some(code),
            fault: None,
            reason: Some(reason.into()),
        }
    }
}

impl fmt::Display for Unavailable {
    /// Writes `SOURCE: REASON`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.source.as_deref().unwrap_or("a source");
        let code = self.code.map_or("unavailable", UnavailableCode::as_str);
        let reason = self.reason.as_deref().unwrap_or(code);
        write!(f, "{source}: {reason}")
    }
}

/// Declares the sections of a reply. A section is an element, written as for `elements!`, that also
/// has a list `unavailable` of what it could not read.
macro_rules! sections {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident { $(attributes $attributes:tt)? $(children { $($children:tt)+ })? }
    )+) => {$(
        elements! {
            $(#[doc = $doc])+
            $name {
                $(attributes $attributes)?
                children {
                    $($($children)+)?
                    unavailable: Vec<$crate::model::unavailable::Unavailable> = "unavailable",
                }
            }
        }

        impl From<$crate::model::unavailable::Unavailable> for $name {
            fn from(gap: $crate::model::unavailable::Unavailable) -> Self {
                Self::with(|section| section.unavailable.push(gap))
            }
        }
    )+};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_of_a_later_release_costs_nothing_else() {
        let json = r#"{"source": "gpu", "code": "failed", "fault": "card_lost"}"#;
        let gap: Unavailable = serde_json::from_str(json).unwrap();
        assert_eq!(gap.code, Some(UnavailableCode::Failed));
        assert_eq!(gap.fault, Some(Fault::Other));
    }
}
