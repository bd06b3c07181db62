//! Reads certificates and keys from PEM files.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rollcall_support::text::decode;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::error::FileFlaw;

const MAX_BYTES: u64 = 1 << 20;
const OTHERS_MAY_READ: u32 = 0o004;
const OTHERS_MAY_WRITE: u32 = 0o002;

#[derive(PartialEq)]
enum Secrecy {
    Public,
    Secret,
}

/// The certificates in a file, of which there is at least one.
pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileFlaw> {
    let text = read(path, Secrecy::Public)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| FileFlaw::BadPem)?;
    if certificates.is_empty() {
        return Err(FileFlaw::NoCertificate);
    }
    Ok(certificates)
}

pub(crate) fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, FileFlaw> {
    let text = read(path, Secrecy::Secret)?;
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| FileFlaw::NoKey)
}

fn read(path: &Path, secrecy: Secrecy) -> Result<String, FileFlaw> {
    // The file is checked before it is opened, since opening a pipe would wait for a writer.
    let metadata = path.metadata()?;
    let mode = metadata.permissions().mode();
    if !metadata.is_file() {
        return Err(FileFlaw::NotAFile);
    }
    if metadata.len() > MAX_BYTES {
        return Err(FileFlaw::TooLarge);
    }
    if secrecy == Secrecy::Secret && mode & (OTHERS_MAY_READ | OTHERS_MAY_WRITE) != 0 {
        return Err(FileFlaw::NotSecret);
    }
    if mode & OTHERS_MAY_WRITE != 0 {
        return Err(FileFlaw::WorldWritable);
    }

    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(tidy(&decode(&bytes)))
}

/// Removes what an editor or a mail program may have put around the lines. It also parts two files
/// that were joined although the first did not end in a newline.
fn tidy(text: &str) -> String {
    let text = text
        .replace('\u{a0}', " ")
        .replace("----------BEGIN", "-----\n-----BEGIN");
    let lines: Vec<_> = text.split(['\r', '\n']).map(str::trim).collect();
    lines.join("\n")
}
