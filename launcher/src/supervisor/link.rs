//! The supervisor's end of its link. Threads carry it, so that a link that stands still holds up nothing else.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread::Builder;

use nix::poll::PollFlags;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::console::{patiently, unbuffered, write_all};
use crate::wire::{self, Notice, Order};

pub(super) struct Link {
    /// It ends when the launcher's side closes.
    pub(super) orders: UnboundedReceiver<Order>,
    pub(super) notices: Notices,
    /// When [`Notice::Done`] has been written, or has failed to be.
    pub(super) finished: oneshot::Receiver<()>,
}

#[derive(Clone)]
pub(super) struct Notices(mpsc::Sender<Notice>);

impl Notices {
    pub(super) fn send(&self, notice: Notice) {
        let _ = self.0.send(notice);
    }
}

fn read_orders(input: &File, orders: &UnboundedSender<Order>) -> io::Result<()> {
    let (mut buffer, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    while let count @ 1.. = patiently(input, PollFlags::POLLIN, |mut input| input.read(&mut chunk))?
    {
        buffer.extend_from_slice(&chunk[..count]);
        while let Some(order) = wire::decode(&mut buffer)? {
            let _ = orders.send(order);
        }
    }
    Ok(())
}

impl Link {
    pub(super) fn open() -> io::Result<Self> {
        let (input, output) = (
            unbuffered(io::stdin().as_fd())?,
            unbuffered(io::stdout().as_fd())?,
        );
        let ((heard, orders), (notices, to_send), (finish, finished)) =
            (unbounded_channel(), mpsc::channel(), oneshot::channel());
        Builder::new().spawn(move || read_orders(&input, &heard))?;
        Builder::new().spawn(move || {
            for notice in to_send {
                let _ = wire::encode(&notice).and_then(|bytes| write_all(&output, &bytes));
                if matches!(notice, Notice::Done) {
                    break;
                }
            }
            finish.send(())
        })?;
        Ok(Self {
            orders,
            notices: Notices(notices),
            finished,
        })
    }
}
