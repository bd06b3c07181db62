//! The view of what `rollcall links` has measured.

use rollcall_client::model::LinkFigures;

use super::cell::Cell::{self, BitRate, Count, Real, Seconds};
use super::resources::of_nodes;
use super::view::{Row, View, column};

pub(super) const LINKS: View = View {
    ends_in_text: false,
    remark: |row| {
        row.node
            .suspicion()
            .map(|finding| format!("a suspect: {}", finding.message))
    },
    ..of_nodes(
        "links",
        &[
            column("SEND", "send_bytes_per_s", |row| {
                Some(BitRate(figures(row)?.send_bytes_per_s as u64))
            }),
            column("RECEIVE", "receive_bytes_per_s", |row| {
                Some(BitRate(figures(row)?.receive_bytes_per_s as u64))
            }),
            column("LATENCY US", "latency_us", |row| {
                Some(Real(figures(row)?.latency_us, 0))
            }),
            column("LOSS %", "loss_percent", |row| {
                Some(Real(figures(row)?.loss * 100.0, 1))
            }),
            column("MTU", "mtu_bytes", |row| {
                Some(Count(figures(row)?.mtu.into()))
            }),
            column("AGE", "age_s", age),
        ],
    )
};

fn figures(row: Row<'_>) -> Option<LinkFigures> {
    LinkFigures::of(row.capability()?)
}

fn age(row: Row<'_>) -> Option<Cell> {
    Some(Seconds(LinkFigures::age_s(row.capability()?)? as u64))
}
