//! A certificate authority that lasts as long as a test.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use tempfile::TempDir;

/// A certificate authority with a self-signed certificate.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Makes an authority with this common name.
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::self_signed(params, key).unwrap())
    }

    /// Makes a directory for `--tls`, with a certificate for `name`, its key, and this authority's
    /// certificate.
    pub fn issue(&self, name: &str) -> TempDir {
        self.issue_until(name, 4000)
    }

    /// Like [`Authority::issue`], with a certificate that expires at the start of `year`.
    pub fn issue_until(&self, name: &str, year: i32) -> TempDir {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(&key, &self.0).unwrap();

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("cert.pem"), certificate.pem()).unwrap();
        let key_path = directory.path().join("key.pem");
        fs::write(&key_path, key.serialize_pem()).unwrap();
        fs::set_permissions(&key_path, Permissions::from_mode(0o600)).unwrap();
        self.be_trusted_in(directory.path());
        directory
    }

    /// Makes this the only authority that the owner of `directory` trusts.
    pub fn be_trusted_in(&self, directory: &Path) {
        fs::write(directory.join("ca.pem"), self.0.pem()).unwrap();
    }
}
