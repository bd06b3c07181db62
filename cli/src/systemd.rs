//! What a program tells systemd, if that has started it.

use sd_notify::NotifyState;

/// Says that the program is ready, and from then on that its runtime still turns.
pub fn report_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(limit / 2).await;
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
        });
    }
}
