//! A certificate authority that lasts as long as a test.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use tempfile::TempDir;

/// A CA.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// A new one, with this common name.
    pub fn new(name: &str) -> Self {
        let mut terms = CertificateParams::default();
        terms.distinguished_name.push(DnType::CommonName, name);
        terms.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(terms, KeyPair::generate().unwrap()).unwrap())
    }

    /// A directory for `name`, whose owner trusts this CA.
    pub fn issue(&self, name: &str) -> TempDir {
        self.issue_until(name, 4000)
    }

    /// The same, with a certificate that ends when this year starts.
    pub fn issue_until(&self, name: &str, year: i32) -> TempDir {
        let (directory, key) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
        let mut terms = CertificateParams::new([name.to_owned()]).unwrap();
        terms.not_after = date_time_ymd(year, 1, 1);
        let at = |name| directory.path().join(name);
        fs::write(
            at("cert.pem"),
            terms.signed_by(&key, &self.0).unwrap().pem(),
        )
        .unwrap();
        fs::write(at("key.pem"), key.serialize_pem()).unwrap();
        fs::set_permissions(at("key.pem"), Permissions::from_mode(0o600)).unwrap();
        self.be_trusted_in(directory.path());
        directory
    }

    /// Makes it the one CA of `directory`.
    pub fn be_trusted_in(&self, directory: &Path) {
        fs::write(directory.join("ca.pem"), self.0.pem()).unwrap();
    }
}
