//! `AutoDetect`: which nodes find their GPUs for themselves.

use std::collections::HashMap;

use crate::conf::Error;
use crate::conf::setting::Section;

#[derive(Default)]
pub struct Detection {
    everywhere: bool,
    /// A node's own setting comes before the general one.
    by_node: HashMap<String, bool>,
}

impl Detection {
    /// `nodes` are those of the line's `NodeName`.
    pub fn add(&mut self, line: &Section, nodes: Option<&[String]>) -> Result<(), Error> {
        let Some(setting) = line.get("AutoDetect") else { return Ok(()) };
        let uses_nvml = line.has("AutoDetect", "nvml") || line.has("AutoDetect", "nvidia");
        let Some(nodes) = nodes else {
            self.everywhere = uses_nvml;
            return Ok(());
        };
        match nodes.iter().find(|&node| self.by_node.insert(node.clone(), uses_nvml) == Some(!uses_nvml)) {
            Some(node) => Err(setting.error(format!("an earlier line gives node {node} another value"))),
            None => Ok(()),
        }
    }

    pub fn covers(&self, node: &str) -> bool {
        self.by_node.get(node).copied().unwrap_or(self.everywhere)
    }
}
