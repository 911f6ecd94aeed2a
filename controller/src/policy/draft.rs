//! `job_desc` as a script holds it: a submission that is being read and changed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use mlua::{BString, Error, FromLua, IntoLua, Lua, Result, Table, Value};
use muster_proto::pb;

use super::fields::{self, NO_VAL};

pub struct Draft {
    request: pb::JobRequest,
    script: Bytes,
    environment: Option<pb::Environment>,
    /// Made when the script first asks for it, since most never do.
    environment_table: Option<Table>,
    /// What Slurm keeps in `job_desc` and Muster keeps elsewhere.
    facts: Table,
    /// Writes to fields that Muster lacks, so that the script can read them back.
    ineffective: BTreeMap<String, Value>,
}

impl Draft {
    pub fn new(submission: pb::Submission, facts: Table) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            request: submission.request.unwrap_or_default(),
            script: submission.script,
            environment: submission.environment,
            environment_table: None,
            facts,
            ineffective: BTreeMap::new(),
        }))
    }

    /// An empty table whose reads and writes go to `draft`.
    pub fn proxy(draft: &Rc<RefCell<Self>>, lua: &Lua) -> Result<Table> {
        let (reader, writer) = (draft.clone(), draft.clone());
        // Collecting garbage within one access can run a finaliser that makes another.
        let busy = |_| Error::runtime("the job is in use");
        let get = lua.create_function(move |lua, (_, name): (Value, Value)| match name {
            Value::String(name) => reader.try_borrow_mut().map_err(busy)?.get(lua, &name.to_string_lossy()),
            _ => Ok(Value::Nil),
        })?;
        let set = lua.create_function(move |lua, (_, name, value): (Value, String, Value)| {
            writer.try_borrow_mut().map_err(busy)?.set(lua, &name, value).map_err(|error| {
                let line = lua.inspect_stack(1, |frame| {
                    format!("{}:{}", frame.source().short_src.unwrap_or_default(), frame.current_line().unwrap_or(0))
                });
                Error::runtime(format!(
                    "{}: cannot set {name}: {}",
                    line.unwrap_or_default(),
                    super::script::describe(&error)
                ))
            })
        })?;
        let table = lua.create_table()?;
        table.set_metatable(Some(lua.create_table_from([("__index", get), ("__newindex", set)])?))?;
        Ok(table)
    }

    fn get(&mut self, lua: &Lua, name: &str) -> Result<Value> {
        let known = self.ineffective.get(name).cloned().map_or_else(|| self.facts.get(name), Ok)?;
        let command = self.request.command.iter().filter(|command| !command.is_empty()).map(String::as_bytes);
        let argv = command.chain(self.request.arguments.iter().map(|argument| &argument[..]));
        match name {
            _ if !known.is_nil() => Ok(known),
            "script" => (!self.script.is_empty()).then(|| BString::from(&self.script[..])).into_lua(lua),
            "argc" => argv.count().into_lua(lua),
            "argv" if argv.clone().next().is_some() => {
                lua.create_table_from((0..).zip(argv.map(BString::from))).map(Value::Table)
            }
            "environment" => {
                if self.environment_table.is_none() {
                    let variables = self.environment.iter().flat_map(|all| &all.variables);
                    self.environment_table = Some(lua.create_table_from(variables.filter_map(split_variable))?);
                }
                self.environment_table.clone().into_lua(lua)
            }
            _ => fields::get(lua, &mut self.request, name),
        }
    }

    fn set(&mut self, lua: &Lua, name: &str, value: Value) -> Result<()> {
        match name {
            "script" if !self.script.is_empty() => self.script = Vec::from(BString::from_lua(value, lua)?).into(),
            "environment" => self.environment_table = Some(Table::from_lua(value, lua)?),
            _ if self.facts.get::<Value>(name)?.is_nil()
                && fields::set(lua, &mut self.request, name, value.clone())? => {}
            _ if self.get(lua, name)?.equals(&value)? => {}
            _ => drop(self.ineffective.insert(name.to_owned(), value)),
        }
        Ok(())
    }

    /// The submission as the script left it, and the fields that it wrote in vain.
    pub fn finish(&mut self, lua: &Lua) -> Result<(pb::Submission, Vec<String>)> {
        // Muster counts CPUs by task, so a job gets more of them only if its tasks are left open.
        if let Some(value) = self.ineffective.get("min_cpus") {
            let wanted = fields::whole(lua, value, NO_VAL)?.unwrap_or(0);
            if self.request.tasks.is_none() && wanted > fields::cpus(&self.request) {
                self.request.tasks = Some(wanted.div_ceil(self.request.cpus_per_task().max(1)));
            }
            if wanted == 0
                || (wanted..wanted.saturating_add(self.request.cpus_per_task().max(1)))
                    .contains(&fields::cpus(&self.request))
            {
                self.ineffective.remove("min_cpus");
            }
        }
        if let (Some(table), Some(environment)) = (self.environment_table.take(), &mut self.environment) {
            write_back(&table, environment)?;
        }
        let submission = pb::Submission {
            request: Some(std::mem::take(&mut self.request)),
            script: std::mem::take(&mut self.script),
            environment: self.environment.take(),
        };
        Ok((submission, std::mem::take(&mut self.ineffective).into_keys().collect()))
    }

    /// Whether the script changed a draft that was made from `original`.
    pub fn differs_from(&self, original: &pb::JobRequest) -> bool {
        self.request != *original || !self.ineffective.is_empty()
    }
}

fn split_variable(variable: &Bytes) -> Option<(BString, BString)> {
    let equals = variable.iter().position(|&byte| byte == b'=')?;
    Some((variable[..equals].into(), variable[equals + 1..].into()))
}

/// Variables keep their places, and new ones follow in order of name.
fn write_back(table: &Table, environment: &mut pb::Environment) -> Result<()> {
    let mut values = table.pairs().collect::<Result<BTreeMap<BString, BString>>>()?;
    let kept: Vec<_> =
        environment.variables.iter().filter_map(|old| values.remove_entry(&split_variable(old)?.0)).collect();
    let variable = |(name, value): (BString, BString)| Bytes::from([&name[..], b"=", &value[..]].concat());
    environment.variables = kept.into_iter().chain(values).map(variable).collect();
    Ok(())
}
