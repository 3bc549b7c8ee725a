//! Text with `{column}` placeholders.
//!
//! Braces around anything but a name stay as they are, so JSON and `find` need no escapes.
//! `{{name}}` is the text `{name}`.

use subjail_base::Result;

use super::table::Table;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Text(String),
    /// The cell of this column.
    Cell(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Template(pub Vec<Piece>);

impl Template {
    /// In a shell script, `${name}` is the shell's own.
    pub fn bind(text: &str, table: &Table, is_script: bool) -> Result<Self> {
        let pieces = scan(text).into_iter().map(|token| {
            let (name, follows_dollar) = match token {
                Token::Text(text) => return Ok(Piece::Text(text.to_owned())),
                Token::Braced { name, follows_dollar } => (name, follows_dollar),
            };
            let column = match (follows_dollar, is_script) {
                (true, true) => None,
                (false, _) if is_name(name) => {
                    Some(table.column(name, &format!("the placeholder `{{{name}}}`")).map_err(
                        |error| {
                            error.hint(format!(
                                "for the text `{{{name}}}` itself, write `{{{{{name}}}}}`"
                            ))
                        },
                    )?)
                }
                _ => table.find_column(name)?,
            };
            Ok(column.map_or_else(|| Piece::Text(format!("{{{name}}}")), Piece::Cell))
        });
        pieces.collect::<Result<_>>().map(Self)
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    /// The text from the piece at `start` up to the next cell.
    pub fn text_from(&self, start: usize) -> String {
        let texts = self.0.iter().skip(start).map_while(|piece| match piece {
            Piece::Text(text) => Some(text.as_str()),
            Piece::Cell(_) => None,
        });
        texts.collect()
    }

    pub fn has_cells(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Cell(_)))
    }

    pub fn fill(&self, cells: &[String]) -> String {
        let parts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.as_str(),
            Piece::Cell(column) => &cells[*column],
        });
        parts.collect()
    }
}

/// What stands between braces in `text`, and so may name a column.
pub(super) fn names(text: &str) -> impl Iterator<Item = String> {
    scan(text).into_iter().filter_map(|token| match token {
        Token::Braced { name, .. } if !name.trim().is_empty() => Some(name.to_owned()),
        _ => None,
    })
}

/// Whether `text` in braces can only be meant as a placeholder.
fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && text.chars().all(|it| it.is_alphanumeric() || "_- ".contains(it))
}

#[derive(Debug, PartialEq, Eq)]
enum Token<'a> {
    Text(&'a str),
    Braced { name: &'a str, follows_dollar: bool },
}

fn scan(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut rest, mut escapes) = (Vec::new(), text, 0);
    while let Some(at) = rest.find(['{', '}']) {
        let (before, brace) = rest.split_at(at);
        let inner =
            brace[1..].split_once('}').map(|(inner, _)| inner).filter(|it| !it.contains('{'));
        let (token, length) = match inner {
            _ if brace.starts_with("{{") => {
                escapes += 1;
                (Token::Text("{"), 2)
            }
            _ if brace.starts_with("}}") && escapes > 0 => {
                escapes -= 1;
                (Token::Text("}"), 2)
            }
            Some(name) if brace.starts_with('{') => {
                (Token::Braced { name, follows_dollar: before.ends_with('$') }, name.len() + 2)
            }
            _ => (Token::Text(&brace[..1]), 1),
        };
        tokens.extend([Token::Text(before), token]);
        rest = &brace[length..];
    }
    tokens.push(Token::Text(rest));
    tokens
}
