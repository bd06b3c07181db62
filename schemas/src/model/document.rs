//! A daemon's reply, and the parts of it that are not measurements.

use std::sync::Arc;

use super::availability::Availability;
use super::capability::Capability;
use super::proc::Proc;
use super::status::Status;
use super::system::System;
use super::unavailable::{Unavailable, UnavailableCode};
use crate::layout::Layout;
use crate::xml::{XmlError, read_document, write_document};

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
            /// The command's first word.
            name: Option<String>,
            /// What may follow.
            arguments: Option<String>,
            /// What the command does.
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

impl Document {
    pub(crate) const TAG: &str = "xmlsysd";

    /// Whether one of the three answers lacks something that will soon be there. GPUs count only
    /// if `with_gpus` is set.
    pub fn is_pending(&self, with_gpus: bool) -> bool {
        self.pending_gaps()
            .any(|gap| with_gpus || !gap.is_of_gpus())
    }

    /// The gaps of the three answers that are worth waiting for.
    #[doc(hidden)]
    pub fn pending_gaps(&self) -> impl Iterator<Item = &Unavailable> {
        pending_gaps(&self.status, &self.capability, &self.availability)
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

/// The gaps in these answers that will soon be filled, and that are worth waiting for.
pub(super) fn pending_gaps<'a>(
    status: &'a Option<Arc<Status>>,
    capability: &'a Option<Arc<Capability>>,
    availability: &'a Option<Arc<Availability>>,
) -> impl Iterator<Item = &'a Unavailable> {
    let status = status.iter().flat_map(|section| &section.unavailable);
    let capability = capability.iter().flat_map(|section| &section.unavailable);
    // Free scratch space is read only now and then, so it is not worth waiting for.
    let availability = availability
        .iter()
        .flat_map(|section| &section.unavailable)
        .filter(|gap| gap.source.as_deref() != Some("scratch"));

    status
        .chain(capability)
        .chain(availability)
        .filter(|gap| gap.code == Some(UnavailableCode::Pending))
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
