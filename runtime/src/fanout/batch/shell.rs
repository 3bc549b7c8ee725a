//! Follows a shell script far enough to know how the shell will take a variable at some place in it.

use std::collections::VecDeque;

/// What a place in a script lies in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Within {
    /// The script itself, or a `( )` in it.
    Commands,
    Backticks,
    SingleQuotes,
    DoubleQuotes,
    Arithmetic,
    HereDocument(HereDocument),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HereDocument {
    delimiter: String,
    strips_tabs: bool,
    /// Its delimiter is quoted, so the shell expands nothing in it.
    pub is_literal: bool,
}

impl HereDocument {
    /// Reads what follows a `<<`, and returns the text after the delimiter too.
    fn announced_by(text: &str) -> (Self, &str) {
        let word = text.strip_prefix('-').unwrap_or(text).trim_start_matches([' ', '\t']);
        let mut is_quoted = false;
        let end = word.find(|character: char| {
            is_quoted ^= "'\"".contains(character);
            !is_quoted && " \t\n;&|<>()".contains(character)
        });
        let (word, rest) = word.split_at(end.unwrap_or(word.len()));
        let delimiter = word.replace(['\'', '"', '\\'], "");
        let is_literal = delimiter != word;
        (Self { delimiter, strips_tabs: text.starts_with('-'), is_literal }, rest)
    }

    fn is_ended_by(&self, line: &str) -> bool {
        self.delimiter == if self.strips_tabs { line.trim_start_matches('\t') } else { line }
    }
}

/// What is still open at the end of `script`. A wrong answer can split a value, not run it.
pub(super) fn end_of(script: &str) -> Within {
    use Within::{Arithmetic, Backticks, Commands, DoubleQuotes, SingleQuotes};

    let (mut open, mut announced) = (Vec::new(), VecDeque::new());
    let (mut rest, mut last) = (script, '\n');
    while let Some(character) = rest.chars().next() {
        if let (Some(Within::HereDocument(document)), '\n') = (open.last(), last)
            && let Some((_, after)) = rest.split_once('\n').filter(|it| document.is_ended_by(it.0))
        {
            open.pop();
            open.extend(announced.pop_front());
            rest = after;
            continue;
        }
        rest = &rest[character.len_utf8()..];
        let within = open.last().unwrap_or(&Commands);
        let is_code = matches!(within, Commands | Backticks);
        match (within, character) {
            (SingleQuotes, '\'')
            | (DoubleQuotes, '"')
            | (Commands | Arithmetic, ')')
            | (Backticks, '`') => _ = open.pop(),
            (SingleQuotes | Within::HereDocument(HereDocument { is_literal: true, .. }), _) => {}
            (_, '\\') => rest = rest.strip_prefix(|_| true).unwrap_or(rest),
            (_, '(') if (is_code || last == '$') && rest.starts_with('(') => open.push(Arithmetic),
            (_, '(') if is_code || last == '$' => open.push(Commands),
            (Arithmetic, '(') => open.push(Arithmetic),
            (_, '`') => open.push(Backticks),
            _ if !is_code => {}
            (_, '\'') => open.push(SingleQuotes),
            (_, '"') => open.push(DoubleQuotes),
            (_, '#') if last.is_whitespace() => rest = rest.trim_start_matches(|it| it != '\n'),
            (_, '<') if rest.starts_with("<<") => rest = &rest[2..],
            (_, '<') if let Some(after) = rest.strip_prefix('<') => {
                let (document, after) = HereDocument::announced_by(after);
                announced.push_back(Within::HereDocument(document));
                rest = after;
            }
            (_, '\n') => open.extend(announced.pop_front()),
            _ => {}
        }
        last = character;
    }
    open.pop().unwrap_or(Commands)
}

/// Whether the word between `before` and `after` is compared as a number in `[[ ]]`. Bash takes such
/// a word for arithmetic, and runs the commands in it.
pub(super) fn is_compared_as_number(before: &str, after: &str) -> bool {
    const OPERATORS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
    const QUOTES: [char; 2] = ['"', '\''];
    let Some((_, condition)) = before.rsplit_once("[[ ") else { return false };
    let is_in_a_command = condition.rsplit_once("$(").is_some_and(|(_, rest)| !rest.contains(')'))
        || condition.matches('`').count() % 2 == 1;
    let neighbours = [
        condition.trim_end_matches(QUOTES).split_whitespace().next_back(),
        after.trim_start_matches(QUOTES).split_whitespace().next(),
    ];
    !condition.contains(" ]]")
        && !is_in_a_command
        && neighbours.into_iter().flatten().any(|word| OPERATORS.contains(&word))
}

/// Whether a value could reach arithmetic in `script` by some way that [`end_of`] does not follow:
/// as an array's index, through `let`, or through a variable of the script's own.
pub(super) fn may_compute(script: &str) -> bool {
    let follows_a_name = |sign| {
        let is_in_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
        script.match_indices(sign).any(|(at, _)| script[..at].ends_with(is_in_name))
    };
    let mut words = script.split(|character: char| !character.is_ascii_alphanumeric());
    ["((", "$["].iter().any(|opening| script.contains(opening))
        || follows_a_name('[')
        || script.contains("[[ ") && follows_a_name('=')
        || words.any(|word| ["let", "declare", "typeset", "local"].contains(&word))
}
