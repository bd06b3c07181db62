//! A daemon's reply, and the parts of it that are not measurements.

use std::fmt;
use std::sync::Arc;

use super::availability::Availability;
use super::capability::Capability;
use super::proc::Proc;
use super::status::Status;
use super::system::System;
use crate::xml::{Layout, XmlError, read_document, write_document};

elements! {
    /// One reply of a daemon. It holds the sections that were asked for, or help, or an error.
    Document {
        attributes {
            /// 1 on the first reply after connecting or `init`, else 0.
            init: Option<u32>,
        }
        children {
            system: Option<System> = "system",
            proc: Option<Proc> = "proc",
            status: Option<Arc<Status>> = "status",
            capability: Option<Arc<Capability>> = "capability",
            availability: Option<Arc<Availability>> = "availability",
            help: Option<Help> = "help",
            error: Option<ErrorReply> = "error",
        }
    }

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

    /// The refusal of a command or of a connection.
    ErrorReply {
        attributes {
            /// The kind of error: `unknown_command`, `unknown_section`, `bad_argument`,
            /// `line_too_long`, `denied`, `busy` or `idle`.
            code: Option<String>,
            /// The line that was refused.
            command: Option<String>,
        }
        text {
            /// Its text gives the cause, and what is valid.
            message
        }
    }

    /// The reply to `help`.
    Help {
        children {
            commands: Vec<HelpCommand> = "command",
            sections: Vec<HelpSection> = "section",
        }
    }

    /// A command that the daemon takes.
    HelpCommand {
        attributes {
            /// Its first word.
            name: Option<String>,
            /// What may follow.
            arguments: Option<String>,
            /// What it does.
            effect: Option<String>,
        }
    }

    /// A name that `on`, `off` and `send` take.
    HelpSection {
        attributes {
            /// The section or group.
            name: Option<String>,
            /// For a group, its sections, with spaces between.
            members: Option<String>,
        }
    }
}

keywords! {
    /// Why a source did not deliver.
    UnavailableCode {
        /// It is being read; ask again.
        Pending = "pending",
        /// It did not answer in time.
        Timeout = "timeout",
        /// It could not be read or understood.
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
    }
}

impl Document {
    pub(crate) const TAG: &str = "xmlsysd";

    /// Whether one of the three answers lacks something that will soon be there. GPUs count only
    /// if `with_gpus` is set.
    pub fn is_pending(&self, with_gpus: bool) -> bool {
        let status = self.status.iter().flat_map(|section| &section.unavailable);
        let capability = self
            .capability
            .iter()
            .flat_map(|section| &section.unavailable);
        // Free scratch space is read only now and then, so it is not worth waiting for.
        let availability = self
            .availability
            .iter()
            .flat_map(|section| &section.unavailable)
            .filter(|gap| gap.source.as_deref() != Some("scratch"));

        status
            .chain(capability)
            .chain(availability)
            .filter(|gap| with_gpus || !gap.is_of_gpus())
            .any(|gap| gap.code == Some(UnavailableCode::Pending))
    }

    /// Reads a whole document. Unknown elements and attributes are skipped, and a value that does
    /// not parse is absent.
    pub fn from_xml(xml: &[u8]) -> Result<Self, XmlError> {
        read_document(Self::TAG, xml)
    }

    /// Appends the document to `out`, in UTF-8, with a line feed at its end.
    pub fn write_xml(&self, layout: Layout, out: &mut Vec<u8>) {
        write_document(Self::TAG, self, layout, out);
    }
}

impl Unavailable {
    /// The `source` that stands for a node's GPUs.
    pub const GPUS: &str = "gpu";

    /// Whether the source that could not be read is the GPUs.
    pub fn is_of_gpus(&self) -> bool {
        self.source.as_deref() == Some(Self::GPUS)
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

impl ErrorReply {
    /// An error that no one command caused.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: Some(code.into()),
            command: None,
            message: message.into(),
        }
    }
}

impl From<ErrorReply> for Document {
    fn from(error: ErrorReply) -> Self {
        Self {
            error: Some(error),
            ..Self::default()
        }
    }
}
