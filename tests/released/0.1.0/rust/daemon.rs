//! Loads the daemon's configs, and samples a made-up machine in this process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rollcall_daemon::{ConfigError, Network, NetworkError, Sampler, Settings, Tls};
use rollcall_schemas::{Section, Sections};

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new("machine");
    let closed = Settings::load(Some(Path::new("n3.toml")), root)?;
    assert_eq!(closed.root, root);
    assert_eq!(closed.name.as_deref(), Some("n3"));
    assert_eq!(closed.listen, ["127.0.0.13:7887".parse()?]);
    assert_eq!(
        closed.allow,
        ["127.0.0.0/8".parse::<Network>()?, "::1".parse()?]
    );
    assert_eq!(closed.user.as_deref(), Some("root"));
    assert_eq!(closed.max_connections, 64);
    assert!(!closed.gpus);
    assert_eq!(closed.benchmarks, Some(true));
    assert_eq!(
        closed.state_dir,
        Some(PathBuf::from("/proc/self/cwd/history/n3"))
    );

    let secure = Settings::load(Some(Path::new("tls.toml")), root)?;
    assert_eq!(secure.tls, Some(Tls::at("/proc/self/cwd/certificates")));
    let _: ConfigError = Settings::load(Some(Path::new("hosts")), root).unwrap_err();
    let _: NetworkError = "nowhere".parse::<Network>().unwrap_err();
    assert_eq!(Settings::DEFAULT_PATH, "etc/rollcall/rollcalld.toml");

    let mut settings = Settings::default();
    settings.root = root.into();
    settings.gpus = false;
    let sampler = Sampler::new(settings);
    let document = sampler
        .sample_in_full(Sections::ANSWERS, false, Duration::from_secs(60))
        .await;
    let capability = document.capability.ok_or("no capability")?;
    assert_eq!(capability.usable_cores(), Some(4));
    assert_eq!(capability.usable_bytes(), Some(16 << 30));
    assert!(sampler.sample(Section::Time.into()).await.system.is_some());
    Ok(())
}
