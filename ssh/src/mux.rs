//! Opens a session on a shared ssh connection, by speaking to the ssh that holds the connection.
//!
//! Another ssh would do the same, but loading it costs more than all else that a warm login does.
//! OpenSSH's `PROTOCOL.mux` describes the messages. The crate openssh-mux-client speaks them too,
//! but cannot pass the variables of `SendEnv` and `SetEnv`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use crate::diagnosis::SSH_FAILED;

/// The version that OpenSSH has spoken since 5.4.
const VERSION: u32 = 4;

// The kinds of message, under the names that OpenSSH gives them.
const MUX_MSG_HELLO: u32 = 0x0000_0001;
const MUX_C_NEW_SESSION: u32 = 0x1000_0002;
const MUX_S_EXIT_MESSAGE: u32 = 0x8000_0004;
const MUX_S_SESSION_OPENED: u32 = 0x8000_0006;

/// A control connection carries only one request of ours.
const REQUEST_ID: u32 = 0;
const NO_ESCAPE_CHARACTER: u32 = u32::MAX;
/// The limit of a message from the master. Those that we expect have a dozen bytes.
const MAX_MESSAGE_BYTES: u32 = 4096;

/// What an ssh client would take from its config to open a session on a shared connection.
#[derive(Debug, PartialEq)]
pub(crate) struct SessionSettings {
    /// The socket of the master, which is the ssh that holds the connection.
    pub(crate) control_path: PathBuf,
    pub(crate) forwards_agent: bool,
    /// Each is `NAME=value`.
    pub(crate) variables: Vec<OsString>,
}

/// A command that runs over a shared connection. When this is dropped, the master ends the
/// command's input and output, as it does when an ssh client is killed.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) control: UnixStream,
    exit_code: Option<i32>,
}

impl Session {
    /// Runs `command` on the other end, with `stdio` as its input, output and standard error.
    pub(crate) async fn open(
        settings: &SessionSettings,
        command: &str,
        stdio: [BorrowedFd<'_>; 3],
    ) -> io::Result<Self> {
        let mut control = UnixStream::connect(&settings.control_path).await?;
        let hello = Message::new(MUX_MSG_HELLO).number(VERSION);
        hello.send(&mut control).await?;
        let [version] = receive(&mut control, MUX_MSG_HELLO).await?;
        if version != VERSION {
            return Err(ErrorKind::Unsupported.into());
        }

        session_request(settings, command)
            .send(&mut control)
            .await?;
        for descriptor in stdio {
            send_descriptor(&control, descriptor).await?;
        }
        let [_request_id, _session_id] = receive(&mut control, MUX_S_SESSION_OPENED).await?;
        Ok(Self {
            control,
            exit_code: None,
        })
    }

    /// Waits for the command's end, and gives the code with which an ssh client would exit.
    pub(crate) async fn wait(&mut self) -> i32 {
        if let Some(code) = self.exit_code {
            return code;
        }
        let code = match receive(&mut self.control, MUX_S_EXIT_MESSAGE).await {
            Ok([_session_id, code]) => code.cast_signed(),
            // The connection was lost, or a signal ended the command.
            Err(_) => SSH_FAILED,
        };
        self.exit_code = Some(code);
        code
    }
}

fn session_request(settings: &SessionSettings, command: &str) -> Message {
    let reserved = b"";
    let wants_terminal = false;
    let forwards_x11 = false;
    let is_subsystem = false;
    let terminal_type = b"";
    let mut request = Message::new(MUX_C_NEW_SESSION)
        .number(REQUEST_ID)
        .string(reserved)
        .flag(wants_terminal)
        .flag(forwards_x11)
        .flag(settings.forwards_agent)
        .flag(is_subsystem)
        .number(NO_ESCAPE_CHARACTER)
        .string(terminal_type)
        .string(command.as_bytes());
    for variable in &settings.variables {
        request = request.string(variable.as_bytes());
    }
    request
}

/// A message for the master, without the length that goes before it.
struct Message(Vec<u8>);

impl Message {
    fn new(kind: u32) -> Self {
        Self(Vec::new()).number(kind)
    }

    fn number(mut self, value: u32) -> Self {
        self.0.extend(value.to_be_bytes());
        self
    }

    /// `PROTOCOL.mux` calls a flag a `bool`, but OpenSSH reads four bytes for it.
    fn flag(self, value: bool) -> Self {
        self.number(value.into())
    }

    fn string(self, bytes: &[u8]) -> Self {
        let mut message = self.number(bytes.len() as u32);
        message.0.extend(bytes);
        message
    }

    async fn send(self, control: &mut UnixStream) -> io::Result<()> {
        // A message is framed as a string is.
        let framed = Self(Vec::new()).string(&self.0);
        control.write_all(&framed.0).await
    }
}

/// Reads a message, which must be of this kind, and gives the numbers that it starts with.
async fn receive<const N: usize>(control: &mut UnixStream, kind: u32) -> io::Result<[u32; N]> {
    let length = control.read_u32().await?;
    if length > MAX_MESSAGE_BYTES {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    control.read_exact(&mut message).await?;

    let mut fields = message.as_slice();
    if fields.read_u32().await? != kind {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = fields.read_u32().await?;
    }
    Ok(numbers)
}

/// Passes a descriptor to the master, which expects each one along with a single byte.
async fn send_descriptor(control: &UnixStream, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let send = || {
        let descriptors = [descriptor];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        let byte = [IoSlice::new(&[0])];
        sendmsg(control, &byte, &mut ancillary, SendFlags::NOSIGNAL)?;
        Ok(())
    };
    control.async_io(Interest::WRITABLE, send).await
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;

    use tokio::net::UnixListener;

    use super::*;

    const MUX_S_FAILURE: u32 = 0x8000_0003;

    /// Opens a session on a master that says `numbers` and no more, whatever it is asked.
    async fn open_on_a_master_that_says(numbers: &[u32]) -> io::Result<Session> {
        let directory = tempfile::tempdir().unwrap();
        let settings = SessionSettings {
            control_path: directory.path().join("socket"),
            forwards_agent: false,
            variables: Vec::new(),
        };
        let listener = UnixListener::bind(&settings.control_path).unwrap();
        let master = async {
            let (mut client, _) = listener.accept().await.unwrap();
            let bytes: Vec<u8> = numbers.iter().flat_map(|it| it.to_be_bytes()).collect();
            client.write_all(&bytes).await.unwrap();
            client.shutdown().await.unwrap();
            client
        };
        let null = File::open("/dev/null").unwrap();
        let opening = Session::open(&settings, "true", [null.as_fd(); 3]);
        let (_client, session) = tokio::join!(master, opening);
        session
    }

    #[tokio::test]
    async fn any_unexpected_answer_opens_no_session() {
        let answers: [&[u32]; 6] = [
            &[],
            &[u32::MAX],
            &[4, MUX_MSG_HELLO],
            &[8, MUX_MSG_HELLO, 5, 12, MUX_S_SESSION_OPENED, 0, 7],
            &[8, MUX_MSG_HELLO, 4],
            &[8, MUX_MSG_HELLO, 4, 12, MUX_S_FAILURE, 0, 0],
        ];
        for answer in answers {
            let session = open_on_a_master_that_says(answer).await;
            assert!(session.is_err(), "{answer:x?}");
        }
    }

    #[tokio::test]
    async fn a_session_ends_with_the_code_of_its_command_or_else_that_of_a_failed_ssh() {
        let opened = [8, MUX_MSG_HELLO, 4, 12, MUX_S_SESSION_OPENED, 0, 7];
        let mut lost = open_on_a_master_that_says(&opened).await.unwrap();
        assert_eq!(lost.wait().await, SSH_FAILED);

        let answers = [&opened[..], &[12, MUX_S_EXIT_MESSAGE, 7, 3]].concat();
        let mut ended = open_on_a_master_that_says(&answers).await.unwrap();
        assert_eq!(ended.wait().await, 3);
        assert_eq!(ended.wait().await, 3);
    }
}
