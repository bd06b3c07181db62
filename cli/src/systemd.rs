//! What a program tells systemd, if systemd has started it.

use sd_notify::NotifyState;

/// Says that the program is ready, and feeds systemd's watchdog from then on.
///
/// The watchdog is fed from a task of the caller's runtime, so a runtime that hangs gets the
/// program restarted.
pub fn report_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    if let Some(watchdog_timeout) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(watchdog_timeout / 2).await;
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
        });
    }
}
