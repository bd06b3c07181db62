//! Says why there is no connection, in words that name the end which is wrong.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use rollcall_support::text::excerpt;
use tokio_rustls::rustls::pki_types::UnixTime;
use tokio_rustls::rustls::{AlertDescription as Alert, CertificateError as Flaw, Error};

/// Our certificates cannot be read, or one end has refused the other.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TlsError {
    message: String,
    is_ours: bool,
}

fn date(time: &UnixTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}

pub(crate) fn of_certificate(flaw: &Flaw) -> String {
    match flaw {
        Flaw::UnknownIssuer | Flaw::BadSignature => "is not signed by a CA in our ca.pem".into(),
        Flaw::ExpiredContext { not_after, .. } => format!("expired at {}", date(not_after)),
        Flaw::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}", date(not_before))
        }
        Flaw::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            "has no name; it needs a subjectAltName".into()
        }
        Flaw::NotValidForNameContext {
            expected,
            presented,
        } if presented.contains(&format!("DnsName(\"{}\")", expected.to_str())) => {
            "has its address after DNS:, where an address needs IP:".into()
        }
        Flaw::NotValidForNameContext { presented, .. } => {
            // They are written as `DnsName("n1")`.
            let names: Vec<_> = presented
                .iter()
                .map(|name| {
                    name.split(['(', ')'])
                        .nth(1)
                        .unwrap_or(name)
                        .trim_matches('"')
                })
                .collect();
            format!("is for another name: {}", excerpt(&names.join(" "), 100))
        }
        Flaw::InvalidPurposeContext { .. } => {
            "is not for that use; see its extendedKeyUsage".into()
        }
        other => format!("is not valid: {}", excerpt(&other.to_string(), 100)),
    }
}

fn of_our_certificate(alert: Alert) -> Option<&'static str> {
    Some(match alert {
        Alert::UnknownCA | Alert::DecryptError => "it does not trust the CA that signed it",
        Alert::CertificateExpired => "by its clock, that has expired or is not valid yet",
        Alert::UnsupportedCertificate => "that is not for this use; see its extendedKeyUsage",
        Alert::BadCertificate | Alert::CertificateUnknown | Alert::CertificateRequired => {
            "it finds that invalid"
        }
        _ => return None,
    })
}

impl TlsError {
    pub(crate) fn ours(message: String) -> Self {
        Self {
            message,
            is_ours: true,
        }
    }

    pub(crate) fn theirs(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            is_ours: false,
        }
    }

    /// Whether our own files are the cause.
    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// What TLS has to say in the error of a read, if anything.
    #[doc(hidden)]
    pub fn of(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().map(Self::of_rustls)
    }

    pub(crate) fn of_handshake(error: &io::Error) -> Self {
        Self::of(error).unwrap_or_else(|| Self::theirs("it closed the connection in the handshake"))
    }

    pub(crate) fn of_rustls(error: &Error) -> Self {
        Self::theirs(match error {
            Error::InvalidCertificate(flaw) => format!("its certificate {}", of_certificate(flaw)),
            Error::NoCertificatesPresented => "it showed no certificate".into(),
            Error::AlertReceived(Alert::AccessDenied) => "we are not in its allow list".into(),
            Error::AlertReceived(alert) => match of_our_certificate(*alert) {
                Some(cause) => return Self::ours(format!("it refused our certificate: {cause}")),
                None => format!("it gave up the handshake: {alert:?}"),
            },
            Error::InvalidMessage(_) => "it does not speak TLS".into(),
            Error::PeerIncompatible(_) => {
                "it does not speak TLS 1.3, or shares no cipher with us".into()
            }
            other => excerpt(&other.to_string(), 100),
        })
    }
}
