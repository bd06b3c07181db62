//! Reads what a rank asks.

use rollcall_support::text::excerpt;

use crate::wire::mpi::{Key, MAX_KEY_BYTES, MAX_VALUE_BYTES};

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    Init {
        version: String,
    },
    GetMaxes,
    GetAppnum,
    GetUniverseSize,
    GetKvsName,
    Put(Key),
    Get {
        name: String,
    },
    Barrier,
    Finalize,
    Abort {
        code: i64,
    },
    /// It asks for what we do not offer. It is refused with an answer of this name.
    Unsupported {
        answer: &'static str,
    },
}

/// What a rank has done that ends its job.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("sent a line that is no request of PMI-1: {}", excerpt(.0, 80))]
    Malformed(String),
    #[error("sent a line of more than {0} bytes")]
    LineTooLong(usize),
    #[error("put a key of {MAX_KEY_BYTES} bytes or more, or a value of {MAX_VALUE_BYTES} or more")]
    KeyTooLong,
    #[error("put more than {0} keys")]
    TooManyKeys(usize),
    #[error("called MPI_Comm_spawn, which needs mpiexec under `rollcall alloc`")]
    Spawn,
    #[error("speaks version {} of PMI, and needs its own mpiexec under `rollcall alloc`", excerpt(.0, 10))]
    OtherVersion(String),
    #[error("called MPI_Init while an earlier MPI program of it had not called MPI_Finalize")]
    SecondInit,
    #[error("sent a request before MPI_Init")]
    NoInit,
}

impl Request {
    /// Reads a line of `name=value` pairs, in any order. Pairs that we do not know are skipped.
    pub(super) fn parse(line: &str) -> Result<Self, Fault> {
        let find = |name: &str| {
            let mut pairs = line.split_ascii_whitespace();
            pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let malformed = || Fault::Malformed(line.into());
        let require = |name| find(name).map(str::to_owned).ok_or_else(malformed);
        if find("mcmd") == Some("spawn") {
            return Err(Fault::Spawn);
        }
        Ok(match find("cmd").ok_or_else(malformed)? {
            "init" => Self::Init {
                version: require("pmi_version")?,
            },
            "get_maxes" => Self::GetMaxes,
            "get_appnum" => Self::GetAppnum,
            "get_universe_size" => Self::GetUniverseSize,
            "get_my_kvsname" => Self::GetKvsName,
            "put" => {
                let name = require("key")?;
                // The value may hold spaces, and then comes last.
                let (before, value) = line.split_once(" value=").ok_or_else(malformed)?;
                let value = if before.contains("key=") {
                    value.into()
                } else {
                    require("value")?
                };
                if name.len() >= MAX_KEY_BYTES || value.len() >= MAX_VALUE_BYTES {
                    return Err(Fault::KeyTooLong);
                }
                Self::Put(Key { name, value })
            }
            "get" => Self::Get {
                name: require("key")?,
            },
            "barrier_in" => Self::Barrier,
            "finalize" => Self::Finalize,
            "abort" => Self::Abort {
                code: find("exitcode")
                    .and_then(|code| code.parse().ok())
                    .unwrap_or(1),
            },
            "publish_name" => Self::Unsupported {
                answer: "publish_result",
            },
            "unpublish_name" => Self::Unsupported {
                answer: "unpublish_result",
            },
            "lookup_name" => Self::Unsupported {
                answer: "lookup_result",
            },
            _ => return Err(malformed()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_come_in_any_order_with_any_spaces_and_a_last_value_keeps_its_own() {
        let put = |value: &str| {
            let (name, value) = ("a".into(), value.into());
            Ok(Request::Put(Key { name, value }))
        };
        assert_eq!(
            Request::parse("cmd=put kvsname=k key=a value=b c=d"),
            put("b c=d")
        );
        assert_eq!(Request::parse("  more=1 value=b  key=a\tcmd=put"), put("b"));
        assert_eq!(Request::parse("cmd=abort"), Ok(Request::Abort { code: 1 }));
    }

    #[test]
    fn what_is_past_a_limit_or_no_request_is_a_fault() {
        let put = |name: usize, value: usize| {
            Request::parse(&format!(
                "cmd=put key={} value={}",
                "k".repeat(name),
                "v".repeat(value)
            ))
        };
        assert!(put(63, 1023).is_ok());
        assert_eq!(
            [put(64, 1), put(1, 1024)],
            [Err(Fault::KeyTooLong), Err(Fault::KeyTooLong)]
        );
        for line in ["", "hello", "cmd=dance", "cmd=get", "cmd=put key=a"] {
            assert_eq!(Request::parse(line), Err(Fault::Malformed(line.into())));
        }
    }
}
