//! `sacctmgr`: reads the directory, has a command planned against it, and sends the records that differ.

mod input;

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use muster_proto::limits::{CONFIG_BYTES, MESSAGE_BYTES};
use muster_proto::pb::{self, Cause, change_request::Change, query_request::Query};
use muster_slurm::options::sacctmgr::{Sacctmgr, help, parse};
use muster_slurm::output::text::clean;
use muster_slurm::sacctmgr::{Command, Dump, Failure, Line, Log, Manager, Plan, split};
use nix::unistd::User;
use prost::Message;

use self::input::Input;
use super::{history, listing, refusal_text, run_with_options, version};
use crate::client::Client;

/// How often a change is planned, when others keep changing the same records.
const ATTEMPTS: usize = 20;

type Result<T> = std::result::Result<T, Failure>;

struct Session {
    options: Sacctmgr,
    client: Client,
    input: Input,
}

pub fn main(args: Vec<OsString>) -> ExitCode {
    run_with_options("sacctmgr", |context| {
        let (options, words) = parse(&args, context)?;
        let session = Session { client: history::connect(options.clusters.as_deref())?, options, input: Input::new() };
        let has_passed = match &session.options {
            options if options.help => report(session.run(&Command::Help)),
            options if options.version => report(session.run(&Command::Version)),
            _ if words.is_empty() => session.run_input(),
            _ => report(Command::parse(&words).and_then(|command| session.run(&command))),
        };
        Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn failed(cause: impl Display) -> Failure {
    cause.to_string().lines().map(|line| format!("sacctmgr: error: {line}")).collect::<Vec<_>>().join("\n").into()
}

fn report(result: Result<()>) -> bool {
    let Err(Failure { output, error }) = result else { return true };
    print!("{output}");
    error.lines().for_each(|line| eprintln!("{}", clean(line)));
    false
}

fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())
        .and_then(|()| out.flush())
        .map_err(|error| failed(format!("Unable to write: {error}")))
}

fn read(path: &str) -> Result<String> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MESSAGE_BYTES as u64 + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes > MESSAGE_BYTES => Err(failed(format!("{path} is over {} MiB", MESSAGE_BYTES >> 20))),
        Ok(_) => Ok(text),
        Err(error) => Err(failed(format!("Unable to read \"{path}\": {error}"))),
    }
}

impl Session {
    /// Goes on after a command that fails, as Slurm does.
    fn run_input(&self) -> bool {
        let mut has_passed = true;
        while let Some(line) = self.input.command() {
            let Ok(line) = line else { return report(line.map(drop).map_err(failed)) };
            let command =
                split(&line).and_then(|words| (!words.is_empty()).then(|| Command::parse(&words)).transpose());
            has_passed &= match command {
                Ok(Some(Command::Quit)) => break,
                command => report(command.and_then(|command| command.map_or(Ok(()), |command| self.run(&command)))),
            };
        }
        has_passed
    }

    fn run(&self, command: &Command) -> Result<()> {
        if self.options.read_only && command.changes() {
            return Err("Can't run this command in readonly mode.".into());
        }
        match command {
            Command::Help => print(&help()),
            Command::Version => print(&version()),
            Command::Quit => Ok(()),
            Command::Directory(line) => self.carry_out(|manager| manager.plan(line)),
            Command::Log(line) => self.show_log(line),
            Command::Dump(dump) => self.dump(dump),
            Command::Load(load) => {
                let [accounts, usage] = [&load.file, &load.usage].map(|path| path.as_deref().map(read).transpose());
                let (accounts, usage) = (accounts?, usage?);
                self.carry_out(|manager| load.plan(manager, accounts.as_deref(), usage.as_deref()))
            }
        }
    }

    fn with_directory<T>(&self, work: impl FnOnce(&Manager, &pb::SiteConfig) -> Result<T>) -> Result<T> {
        let reply = self.client.query(Query::Accounting(pb::Empty {}), false).map_err(failed)?;
        if let Some(refusal) = &reply.refusal {
            return Err(failed(refusal_text(refusal)));
        }
        let site = reply.cluster.unwrap_or_default();
        let mut manager = Manager::new(reply.accounting, &site);
        manager.layout = self.options.layout;
        manager.is_login = |name| User::from_name(name).is_ok_and(|user| user.is_some_and(|user| user.name == name));
        work(&manager, &site)
    }

    fn carry_out(&self, plan: impl Fn(&Manager) -> Result<Plan>) -> Result<()> {
        let mut attempts = 0;
        loop {
            let Plan { change, mut output, warnings, adding } = self.with_directory(|manager, _| plan(manager))?;
            for warning in warnings.iter().filter(|_| attempts == 0 && !self.options.quiet) {
                eprintln!("sacctmgr: warning: {warning}");
            }
            if change == pb::AccountsChange::default() {
                return print(&output);
            }
            if change.encoded_len() > CONFIG_BYTES {
                return Err(failed(format!("one change may have at most {} MiB; split it", CONFIG_BYTES >> 20)));
            }
            if !self.options.immediate {
                print(&std::mem::take(&mut output))?;
                if !self.input.confirm()? {
                    return print(" Changes Discarded\n");
                }
            }
            attempts += 1;
            let Some(refusal) = self.client.change(Change::Accounts(change)).map_err(failed)?.refusal else {
                return print(&output);
            };
            let text = refusal_text(&refusal).replace('\n', "\nsacctmgr: error: ");
            match adding {
                _ if refusal.cause() == Cause::AccountsChanged && attempts < ATTEMPTS => {}
                Some(what) => return Err(Failure { output, error: format!(" Problem adding {what}: {text}") }),
                None => return Err(format!(" Error with request: {text}").into()),
            }
        }
    }

    fn dump(&self, dump: &Dump) -> Result<()> {
        let (path, text) = self.with_directory(|manager, site| Ok((dump.file(site), dump.text(manager)?)))?;
        std::fs::write(&path, text).map_err(|error| failed(format!("Unable to write \"{path}\": {error}")))
    }

    fn show_log(&self, line: &Line) -> Result<()> {
        let mut log = Log::new(line, self.options.layout, &jiff::ZonedDateTime::now())?;
        let (mut context, mut result) = (None, Ok(()));
        let answer = self.client.query_pieces(log.query(), false, |mut piece| {
            let (site, style) =
                context.get_or_insert_with(|| (piece.cluster.take().unwrap_or_default(), listing::style(piece.now)));
            if result.is_ok() {
                result = match &piece.refusal {
                    Some(refusal) => Err(failed(refusal_text(refusal))),
                    None => log.rows(&piece, site, style).and_then(|rows| print(&rows)),
                };
            }
        });
        result.and(answer.map_err(failed))
    }
}
