//! Bounds the text that nodes and programs put in the state.

const KEPT_BYTES: usize = 1024;

pub(super) fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(KEPT_BYTES)].to_owned()
}
