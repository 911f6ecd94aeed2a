//! `--label`: the task's rank before each line of its output.

/// For one stream.
pub struct Labeller {
    width: usize,
    /// The task whose line has been begun.
    unfinished: Option<u32>,
}

impl Labeller {
    pub fn new(tasks: u32) -> Self {
        Self { width: tasks.saturating_sub(1).to_string().len(), unfinished: None }
    }

    /// Empty `output` is the task's end, which completes its last line. So does another task's output.
    pub fn label(&mut self, rank: u32, output: &[u8]) -> Vec<u8> {
        let mut is_mid_line = self.unfinished.take_if(|begun| *begun == rank).is_some();
        if output.is_empty() {
            return if is_mid_line { b"\n".into() } else { Vec::new() };
        }
        let label = format!("{rank:0$}: ", self.width);
        let mut labelled = Vec::from_iter(self.unfinished.take().map(|_| b'\n'));
        for line in output.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::take(&mut is_mid_line) {
                labelled.extend(label.as_bytes());
            }
            labelled.extend(line);
        }
        if !output.ends_with(b"\n") {
            self.unfinished = Some(rank);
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
        let pieces = [(3, "a\n\nb"), (3, "c\nd"), (11, "e\n"), (3, "f"), (11, ""), (3, "")];
        let output = pieces.map(|(rank, text)| labeller.label(rank, text.as_bytes())).concat();
        assert_eq!(output, b" 3: a\n 3: \n 3: bc\n 3: d\n11: e\n 3: f\n");
    }
}
