//! Feeds the screens with samples as they come, and answers the keys that concern the recording.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use arcprof_linux::launch::exit_code;
use arcprof_linux::signals;
use arcprof_tui::{Browser, Request, Terminal};

use super::recording::{Closed, Message, Recording};

const SIGNAL_CHECK: Duration = Duration::from_millis(100);

pub struct Screen<'a> {
    recording: &'a mut Recording,
    browser: Browser<'a>,
    file: &'a Path,
    is_paused: bool,
    decays: bool,
}

impl<'a> Screen<'a> {
    pub fn new(recording: &'a mut Recording, browser: Browser<'a>, file: &'a Path) -> Self {
        Self { recording, browser, file, is_paused: false, decays: true }
    }

    pub fn run(self, messages: &Receiver<Message>, keys: Sender<Message>) -> Result<Closed> {
        let closed =
            Terminal::take(keys).and_then(|mut terminal| self.show(&mut terminal, messages));
        // After a hang-up there is no terminal, and nobody to tell.
        if signals::received().is_some() {
            Ok(Closed::ByItself)
        } else {
            closed.context("cannot use the terminal; try --batch")
        }
    }

    fn show(mut self, terminal: &mut Terminal, messages: &Receiver<Message>) -> io::Result<Closed> {
        terminal.draw(&mut self.browser)?;
        while signals::received().is_none() {
            let Ok(message) = messages.recv_timeout(SIGNAL_CHECK) else { continue };
            match message {
                Message::Input(input) => match terminal.pass(input, &mut self.browser)? {
                    Some(Request::Quit) => return Ok(Closed::OnRequest),
                    Some(Request::Pause) => {
                        self.is_paused ^= true;
                        self.refresh();
                    }
                    Some(Request::Decay) => {
                        self.decays ^= true;
                        self.browser.show_recent(self.decays);
                    }
                    Some(Request::Save) => {
                        let saved = self.recording.save(self.file, |profile| profile);
                        self.browser.notice = Some(saved.unwrap_or_else(|it| format!("{it:#}")));
                    }
                    _ => {}
                },
                samples => {
                    self.recording.take(samples);
                    self.decays &= !self.recording.has_ended;
                    self.refresh();
                }
            }
            terminal.draw(&mut self.browser)?;
        }
        Ok(Closed::ByItself)
    }

    fn refresh(&mut self) {
        let is_first = !self.browser.has_snapshot();
        if self.recording.has_begun && (!self.is_paused || is_first) {
            self.browser.show(self.recording.snapshot(self.decays));
        }
        self.browser.state = match self.recording.status {
            _ if self.is_paused => Some("paused".into()),
            Some(status) => Some(format!("ended with status {}", exit_code(status))),
            None => self.recording.has_ended.then(|| "ended".into()),
        };
    }
}
