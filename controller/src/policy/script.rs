//! A loaded `job_submit.lua`, which answers questions in this process. It keeps to the memory
//! budget; only killing the process can keep it to the time budget.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use mlua::{BString, Error, Function, Lua, Result, Table, Value};
use muster_proto::pb::{self, PolicyLogLevel};
use muster_slurm::conf;

use super::draft::Draft;
use super::records;

/// Of all that a script says about one job. The rest is dropped.
const MESSAGE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Messages {
    notes: Vec<String>,
    log: Vec<pb::PolicyLogLine>,
    bytes: usize,
}

impl Messages {
    fn lines(&mut self, text: &[u8]) -> Vec<String> {
        let shown = text.len().min(MESSAGE_BYTES.saturating_sub(self.bytes));
        self.bytes += shown;
        String::from_utf8_lossy(&text[..shown]).lines().map(str::to_owned).collect()
    }

    fn tell(&mut self, text: &[u8]) {
        let lines = self.lines(text);
        self.notes.extend(lines);
    }

    fn log(&mut self, level: PolicyLogLevel, text: &[u8]) {
        let lines = self.lines(text);
        self.log.extend(lines.into_iter().map(|text| pb::PolicyLogLine { level: level.into(), text }));
    }
}

/// Answers questions under the latest setup, loading the script when it has to.
#[derive(Default)]
pub struct Judge {
    setup: pb::PolicySetup,
    script: Option<Script>,
    messages: Rc<RefCell<Messages>>,
}

impl Judge {
    pub fn answer(&mut self, mut question: pb::PolicyQuestion) -> pb::PolicyAnswer {
        if let Some(setup) = question.setup.take() {
            (self.setup, self.script) = (setup, None);
        }
        let outcome = self.run(question);
        let Messages { notes, log, .. } = self.messages.take();
        match outcome {
            Ok((code, submission)) => pb::PolicyAnswer { notes, log, code, submission, failure: None },
            Err(error) => pb::PolicyAnswer { notes, log, failure: Some(describe(&error)), ..Default::default() },
        }
    }

    /// A script that fails is loaded afresh, since its globals may be half made or fill its budget.
    fn run(&mut self, question: pb::PolicyQuestion) -> Result<(i32, Option<pb::Submission>)> {
        let script = self.script.take().map_or_else(|| Script::load(&self.setup, &self.messages), Ok)?;
        let caller = question.caller.unwrap_or_default();
        let (facts, job) = (question.facts.unwrap_or_default(), question.job.as_ref());
        let judge = |submission| script.judge(&self.setup, &caller, &facts, submission, job, &self.messages);
        let (code, submission) = question.submission.map(judge).transpose()?.unzip();
        self.script = Some(script);
        Ok((code.unwrap_or(0), submission))
    }
}

/// The error's own words, on one line and without a traceback.
pub fn describe(error: &Error) -> String {
    let text = match error {
        Error::CallbackError { cause, .. } => return describe(cause),
        Error::MemoryError(_) => "job_submit.lua: it needs more memory than JobSubmitMemory allows".to_owned(),
        Error::RuntimeError(message) | Error::SyntaxError { message, .. } => message.clone(),
        other => other.to_string(),
    };
    text.lines().next().unwrap_or_default().trim_end_matches(':').chars().take(1000).collect()
}

struct Script {
    lua: Lua,
    /// The table of that name.
    slurm: Table,
    /// For each partition, a metatable that supplies its fields.
    partitions: Vec<Table>,
}

impl Script {
    fn load(setup: &pb::PolicySetup, messages: &Rc<RefCell<Messages>>) -> Result<Self> {
        let config = setup.config.clone().unwrap_or_default();
        // SAFETY: this adds the debug library and C modules, with which a script can break the
        // process. The script is the administrator's, and the process a worker that may die.
        let lua = unsafe { Lua::unsafe_new() };
        lua.set_memory_limit((config.memory_budget as usize) << 20)?;

        let sources = lua.create_table()?;
        for file in &setup.files {
            let source = lua.create_string(conf::lua_source(&file.content))?;
            sources.set(Path::new(&file.path).file_name(), &source)?;
            sources.set(file.path.as_str(), source)?;
        }
        let (for_user, for_log) = (messages.clone(), messages.clone());
        let tell = lua.create_function(move |_, text: BString| {
            for_user.borrow_mut().tell(&text);
            Ok(())
        })?;
        let log = lua.create_function(move |_, (text, level): (BString, String)| {
            let level = PolicyLogLevel::from_str_name(&format!("POLICY_LOG_LEVEL_{level}"));
            for_log.borrow_mut().log(level.unwrap_or_default(), &text);
            Ok(())
        })?;
        let prelude = lua.load(include_str!("prelude.lua")).set_name("=slurm");
        let slurm = records::constants(&lua)?;
        prelude.call::<()>((&slurm, &sources, tell, log))?;

        lua.load(&sources.get::<BString>(config.script)?[..]).set_name("@job_submit.lua").exec()?;
        if !lua.globals().get::<Value>("slurm_job_submit")?.is_function() {
            return Err(Error::runtime("job_submit.lua: it defines no function slurm_job_submit"));
        }
        let metatable =
            |(partition, &cpus)| lua.create_table_from([("__index", records::partition(&lua, partition, cpus)?)]);
        let partitions = setup.partitions.iter().zip(&setup.partition_cpus).map(metatable).collect::<Result<_>>()?;
        Ok(Self { lua, slurm, partitions })
    }

    /// The script's code, and the submission as it left it.
    fn judge(
        &self,
        setup: &pb::PolicySetup,
        caller: &pb::Caller,
        known: &pb::PolicyFacts,
        submission: pb::Submission,
        job: Option<&pb::JobView>,
        messages: &RefCell<Messages>,
    ) -> Result<(i32, pb::Submission)> {
        let lua = &self.lua;
        let user = caller.user.clone().unwrap_or_default();
        let facts = records::owner(lua, &user)?;
        facts.set("job_id", job.and_then(|job| job.record.as_ref()).map(|record| record.id))?;
        facts.set("het_job_offset", known.component)?;
        for (field, name) in [("default_account", &known.default_account), ("default_qos", &known.default_qos)] {
            facts.set(field, Some(name.as_str()).filter(|name| !name.is_empty()))?;
        }
        self.slurm.set("reservations", records::reservations(lua, &known.reservations)?)?;
        let draft = Draft::new(submission, facts);
        let (job_desc, part_list) = (Draft::proxy(&draft, lua)?, self.part_list(setup, user.uid, &caller.groups)?);
        let mut in_vain = Vec::new();
        let returned: Value = match (job, lua.globals().get::<Option<Function>>("slurm_job_modify")?) {
            (None, _) => lua.globals().get::<Function>("slurm_job_submit")?.call((job_desc, part_list, user.uid))?,
            (Some(job), Some(modify)) => {
                let request = job.spec.as_ref().and_then(|spec| spec.request.clone()).unwrap_or_default();
                let original = pb::Submission { request: Some(request.clone()), ..Default::default() };
                let record = Draft::new(original, records::job(lua, job)?);
                let returned = modify.call((job_desc, Draft::proxy(&record, lua)?, part_list, user.uid))?;
                in_vain.extend(record.borrow().differs_from(&request).then(|| "job_rec".to_owned()));
                returned
            }
            (Some(_), None) => Value::Nil,
        };
        let (submission, fields) = draft.borrow_mut().finish(lua)?;
        in_vain.extend(fields.iter().map(|field| format!("job_desc.{field}")));
        let code = lua.coerce_number(returned.clone())?;

        let mut messages = messages.borrow_mut();
        for field in in_vain {
            let text = format!("job_submit.lua changed {field}, which has no effect in Muster");
            messages.tell(text.as_bytes());
            messages.log(PolicyLogLevel::Info, text.as_bytes());
        }
        if code.is_none() && !returned.is_nil() {
            let text = format!("it returned a {} rather than a code, which accepts the job", returned.type_name());
            messages.log(PolicyLogLevel::Error, text.as_bytes());
        }
        Ok((code.unwrap_or(0.0) as i32, submission))
    }

    /// As in Slurm, only the partitions that the user may use.
    fn part_list(&self, setup: &pb::PolicySetup, uid: u32, groups: &[String]) -> Result<Table> {
        let list = self.lua.create_table()?;
        for (partition, metatable) in setup.partitions.iter().zip(&self.partitions) {
            let allowed = &partition.allow_groups;
            if uid == 0
                || (!partition.root_only && (allowed.is_empty() || groups.iter().any(|group| allowed.contains(group))))
            {
                let fields = self.lua.create_table()?;
                fields.set_metatable(Some(metatable.clone()))?;
                list.set(partition.name.as_str(), fields)?;
            }
        }
        Ok(list)
    }
}
