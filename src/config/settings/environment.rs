//! `${ENV_VAR}` in the settings' strings.

use crate::config::Diagnostic;

/// Replaces `${NAME}`, and `${NAME:-default}` as a shell would. `$${` stands for a plain `${`.
/// A variable's value is never expanded in its turn.
pub(super) fn expand(
    text: &str,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, Diagnostic> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded += "{";
            rest = after;
            continue;
        }
        let malformed = || {
            Diagnostic::new("this `${` does not start a variable")
                .help("write `${NAME}` or `${NAME:-default}`, or `$${` for the two characters")
        };
        let (inside, after) = after.split_once('}').ok_or_else(malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(malformed());
        }
        let value = variable(name).filter(|value| default.is_none() || !value.is_empty());
        expanded += value.as_deref().or(default).ok_or_else(|| {
            Diagnostic::new(format!("the environment variable {name} is not set"))
                .help(format!("set it, or give a default as in `${{{name}:-value}}`"))
        })?;
        rest = after;
    }
    Ok(expanded + rest)
}
