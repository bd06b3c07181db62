//! Stands in for a released daemon. Its replies are put together from the sections that the real
//! one has sent, and it refuses what that one refused.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

/// One section as the release wrote it.
struct Section {
    /// The element that it stood in: `system`, `proc`, or else the root.
    group: String,
    name: String,
    xml: String,
}

/// What a released daemon has said.
pub struct ReleasedDaemon {
    sections: Vec<Section>,
    /// Its reply to a command or a section that it does not know.
    refusal: String,
}

/// What one client has asked for.
#[derive(Default)]
struct Session {
    switched_on: Vec<String>,
    has_replied: bool,
}

impl Section {
    fn is_named_by(&self, word: &str) -> bool {
        word == self.name || word == self.group || word == "all"
    }

    /// The clock is the one thing that is not replayed, since doctor would find it wrong.
    fn xml(&self) -> String {
        if self.name == "time" {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
            return format!("<time unix_ms=\"{}\"/>", now.as_millis());
        }
        self.xml.clone()
    }
}

impl ReleasedDaemon {
    /// `everything` is the release's reply to `sendall`.
    pub fn new(everything: &str, refusal: &str) -> Self {
        let document = roxmltree::Document::parse(everything).unwrap();
        let mut sections = Vec::new();
        for element in document.descendants().filter(|node| node.is_element()) {
            let name = element.tag_name().name();
            let group = element.parent().unwrap().tag_name().name();
            let is_group = ["system", "proc"].contains(&name);
            if ["xmlsysd", "system", "proc"].contains(&group) && !is_group {
                sections.push(Section {
                    group: group.to_owned(),
                    name: name.to_owned(),
                    xml: everything[element.range()].to_owned(),
                });
            }
        }
        Self {
            sections,
            refusal: refusal.to_owned(),
        }
    }

    /// Answers on `listener` until the process ends.
    pub fn serve(self, listener: TcpListener) {
        let daemon = Arc::new(self);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let daemon = Arc::clone(&daemon);
                thread::spawn(move || daemon.converse(&stream));
            }
        });
    }

    fn converse(&self, stream: &TcpStream) -> io::Result<()> {
        let mut session = Session::default();
        let mut reader = BufReader::new(stream);
        let mut line = Vec::new();
        loop {
            match reader.read_until(b'\n', &mut line) {
                // Only a watch sets a timeout, and its next reply is then due.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    send(stream, &self.document(&mut session, &[]))?;
                }
                Err(error) => return Err(error),
                Ok(0) => return Ok(()),
                Ok(_) if line == b"quit\n" => return Ok(()),
                Ok(_) => {
                    self.obey(&String::from_utf8_lossy(&line), &mut session, stream)?;
                    line.clear();
                }
            }
        }
    }

    fn obey(&self, line: &str, session: &mut Session, stream: &TcpStream) -> io::Result<()> {
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            ["on", ref names @ ..] if self.knows(names) => {
                session.switched_on.extend(self.sections_named(names));
            }
            ["off", ref names @ ..] if self.knows(names) => {
                let off = self.sections_named(names);
                session.switched_on.retain(|name| !off.contains(name));
            }
            ["send", ref names @ ..] if self.knows(names) => {
                send(stream, &self.document(session, names))?;
            }
            ["watch", "off"] => stream.set_read_timeout(None)?,
            ["watch", seconds] => {
                let interval = Duration::from_secs_f64(seconds.parse().unwrap());
                stream.set_read_timeout(Some(interval))?;
                send(stream, &self.document(session, &[]))?;
            }
            _ => send(stream, &self.refusal)?,
        }
        Ok(())
    }

    fn knows(&self, words: &[&str]) -> bool {
        words
            .iter()
            .all(|word| *word == "whitespace" || !self.sections_named(&[word]).is_empty())
    }

    fn sections_named(&self, words: &[&str]) -> Vec<String> {
        self.sections
            .iter()
            .filter(|section| words.iter().any(|word| section.is_named_by(word)))
            .map(|section| section.name.clone())
            .collect()
    }

    /// A document with the sections that `words` name, or without words those that are on.
    fn document(&self, session: &mut Session, words: &[&str]) -> String {
        let wanted = match words {
            [] => session.switched_on.clone(),
            _ => self.sections_named(words),
        };
        let mut content = String::new();
        for group in ["system", "proc", "xmlsysd"] {
            let members: String = self
                .sections
                .iter()
                .filter(|section| section.group == group && wanted.contains(&section.name))
                .map(Section::xml)
                .collect();
            if group == "xmlsysd" {
                content += &members;
            } else if !members.is_empty() {
                content += &format!("<{group}>{members}</{group}>");
            }
        }
        let init = u8::from(!session.has_replied);
        session.has_replied = true;
        format!("<?xml version=\"1.0\"?>\n<xmlsysd init=\"{init}\">{content}</xmlsysd>\n")
    }
}

fn send(mut stream: &TcpStream, document: &str) -> io::Result<()> {
    let frame = format!("Content-Length: {}\n\n{document}", document.len());
    stream.write_all(frame.as_bytes())
}
