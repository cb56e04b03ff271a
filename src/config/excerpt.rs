//! A line of TOML with its values hidden, since any of them may be a key or a password.

use std::ops::Range;

use super::diagnostic::Excerpt;

/// Shows `line`'s punctuation, the names on it, and the word at `fault` if `message` quotes it.
pub(super) fn excerpt(line: &str, fault: Range<usize>, message: &str) -> Excerpt {
    let is_header = line.trim_start().starts_with('[') && !line.contains([',', '=']);
    let mut text = String::new();
    let mut underline: Option<Range<usize>> = None;
    let mut start = 0;
    while let Some(token) = first_token(&line[start..]) {
        let end = start + token.len();
        let is_at_fault = start < fault.end.max(fault.start + 1) && fault.start < end;
        let is_name = is_header || line[end..].trim_start().starts_with('=');
        let bare = token.trim_matches(['"', '\'']);
        let is_safe = !token.contains(char::is_alphanumeric)
            || is_name && !(is_at_fault && message == "unknown setting")
            || is_at_fault && message.contains(bare);
        let from = text.len();
        text.push_str(if is_safe { token } else { "…" });
        if is_at_fault {
            underline.get_or_insert(from..from).end = text.len();
        }
        start = end;
    }
    Excerpt { fault: underline.unwrap_or(text.len()..text.len()), text }
}

/// A quoted string, a bare word or one mark. `None` at a comment or the end of the line.
fn first_token(rest: &str) -> Option<&str> {
    let is_mark = |c: char| c.is_whitespace() || "=,[]{}#".contains(c);
    let length = match rest.chars().next()? {
        '#' => return None,
        quote @ ('"' | '\'') => {
            let mut is_escaped = false;
            let closing = rest[1..].find(|c| {
                let closes = c == quote && !is_escaped;
                is_escaped = c == '\\' && quote == '"' && !is_escaped;
                closes
            });
            closing.map_or(rest.len(), |at| at + 2)
        }
        mark if is_mark(mark) => mark.len_utf8(),
        _ => rest.find(is_mark).unwrap_or(rest.len()),
    };
    Some(&rest[..length])
}
