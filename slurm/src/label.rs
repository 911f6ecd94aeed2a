//! `--label`: the task's rank before each line of its output.

use std::collections::BTreeSet;

/// For one stream.
pub struct Labeller {
    width: usize,
    /// Tasks whose last line is not yet complete.
    unfinished: BTreeSet<u32>,
}

impl Labeller {
    pub fn new(tasks: u32) -> Self {
        Self { width: tasks.saturating_sub(1).to_string().len(), unfinished: BTreeSet::new() }
    }

    /// Empty `output` is the task's end, which completes its last line.
    pub fn label(&mut self, rank: u32, output: &[u8]) -> Vec<u8> {
        let mut is_mid_line = self.unfinished.remove(&rank);
        if output.is_empty() {
            return if is_mid_line { b"\n".into() } else { Vec::new() };
        }
        let (label, mut labelled) = (format!("{rank:0$}: ", self.width), Vec::new());
        for line in output.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::take(&mut is_mid_line) {
                labelled.extend(label.as_bytes());
            }
            labelled.extend(line);
        }
        if !output.ends_with(b"\n") {
            self.unfinished.insert(rank);
        }
        labelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gets_one_label_however_it_arrives() {
        let mut labeller = Labeller::new(12);
        let pieces = [(3, "a\n\nb"), (3, "c\nd"), (3, ""), (11, "e\n"), (11, "")];
        let output = pieces.map(|(rank, text)| labeller.label(rank, text.as_bytes())).concat();
        assert_eq!(output, b" 3: a\n 3: \n 3: bc\n 3: d\n11: e\n");
    }
}
