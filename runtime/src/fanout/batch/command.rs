//! A command line with placeholders, in which a value never becomes code.

use std::path::Path;

use subjail_base::{Error, Result};

use super::shell::{self, Within};
use super::table::Table;
use super::template::{Piece, Template};

const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"];

/// Other interpreters, without their versions, and the flags that hand them code.
const INTERPRETERS: &[(&str, &[&str])] = &[
    ("csh", &["-c"]),
    ("fish", &["-c"]),
    ("node", &["-e", "-p", "--eval", "--print"]),
    ("perl", &["-e", "-E", "-ne", "-pe"]),
    ("php", &["-r"]),
    ("python", &["-c"]),
    ("ruby", &["-e"]),
    ("tcsh", &["-c"]),
];

pub(super) fn bind(words: &[String], table: &Table) -> Result<Vec<Template>> {
    let script = find_script(words);
    let bound = words
        .iter()
        .enumerate()
        .map(|(index, word)| Template::bind(word, table, Some(index) == script));
    let mut bound = bound.collect::<Result<Vec<_>>>()?;
    refuse_cells_in_code(words, &bound)?;
    if let Some(at) = script.filter(|&at| bound[at].has_cells()) {
        let (script, columns) = pass_by_variables(&bound[at], shell::may_compute(&words[at]))?;
        bound[at] = Template::text(script);
        // The word after the script is its `$0`, and the values go in front of its arguments.
        if at + 1 == bound.len() {
            bound.push(Template::text("sh"));
        }
        bound.splice(
            at + 2..at + 2,
            columns.into_iter().map(|column| Template(vec![Piece::Cell(column)])),
        );
    }
    Ok(bound)
}

/// The word that a shell would run, as in `timeout 5 bash -eo pipefail -c SCRIPT`.
fn find_script(words: &[String]) -> Option<usize> {
    let is_flag = |word: &str| word.starts_with(['-', '+']);
    let takes_value =
        |word: &str| is_flag(word) && !word.starts_with("--") && word.ends_with(['o', 'O']);
    let has_c = |word: &String| is_flag(word) && !word.starts_with("--") && word.contains('c');
    let mut shells = (0..words.len()).filter(|&at| SHELLS.contains(&program_name(&words[at])));
    shells.find_map(|shell| {
        let operand = (shell + 1..words.len())
            .find(|&at| !is_flag(&words[at]) && !takes_value(&words[at - 1]))?;
        words[shell..operand].iter().any(has_c).then_some(operand)
    })
}

fn refuse_cells_in_code(words: &[String], bound: &[Template]) -> Result<()> {
    for (at, word) in words.iter().enumerate() {
        let name = program_name(word);
        let Some((_, flags)) = INTERPRETERS.iter().find(|(known, _)| *known == name) else {
            continue;
        };
        let mut options =
            (at + 1..words.len() - 1).take_while(|&index| words[index].starts_with('-'));
        if options
            .any(|index| flags.contains(&words[index].as_str()) && bound[index + 1].has_cells())
        {
            return Err(Error::bad_input(
                format!(
                    "a placeholder stands in the code for `{name}`, so a cell could become code"
                ),
                "pass it as an argument after the code, as in `python3 -c 'import sys; print(sys.argv[1])' {path}`",
            ));
        }
    }
    Ok(())
}

fn program_name(word: &str) -> &str {
    let name = Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
}

/// The script with a variable for each placeholder, set from its first arguments, and the columns
/// that those must hold. A shell does not read a variable's value as code.
fn pass_by_variables(script: &Template, may_compute: bool) -> Result<(String, Vec<usize>)> {
    let (mut settings, mut body, mut columns) = (String::new(), String::new(), Vec::new());
    for (at, piece) in script.0.iter().enumerate() {
        match piece {
            Piece::Text(text) => body.push_str(text),
            Piece::Cell(column) => {
                columns.push(*column);
                let variable = format!("subjail_{}", columns.len());
                let within = shell::end_of(&body);
                settings.push_str(&format!("{variable}=$1; shift; "));
                if within == Within::Arithmetic
                    || shell::is_compared_as_number(&body, &script.text_from(at + 1))
                {
                    settings.push_str(&insist_on_number(&variable));
                } else if may_compute {
                    settings.push_str(&refuse_command_in_index(&variable));
                }
                body.push_str(&expansion(&variable, &within)?);
            }
        }
    }
    Ok((settings + &body, columns))
}

/// What gives the value of `variable`, whole and with nothing around it.
fn expansion(variable: &str, within: &Within) -> Result<String> {
    match within {
        Within::HereDocument(document) if document.is_literal => Err(Error::bad_input(
            "a placeholder stands in a here-document whose delimiter is quoted, where the shell fills nothing in",
            "take the quotes off the delimiter, or pass the value as an argument",
        )),
        Within::Commands | Within::Backticks => Ok(format!("\"${{{variable}}}\"")),
        Within::SingleQuotes => Ok(format!("'\"${{{variable}}}\"'")),
        Within::DoubleQuotes | Within::Arithmetic | Within::HereDocument(_) => {
            Ok(format!("${{{variable}}}"))
        }
    }
}

/// In arithmetic, a shell would take any other value for an expression, and a word for 0.
fn insist_on_number(variable: &str) -> String {
    format!(
        "case ${{{variable}#[-+]}} in ''|*[!0-9]*) \
         printf 'arithmetic needs a whole number, not \"%s\"\\n' \"${variable}\" >&2; exit 2;; esac; "
    )
}

/// Arithmetic runs a command only from an index, as in `a[$(command)]`.
fn refuse_command_in_index(variable: &str) -> String {
    format!(
        "case ${variable} in *'['*'$'['({{']*|*'['*'`'*) \
         printf 'arithmetic could run the command in \"%s\"\\n' \"${variable}\" >&2; exit 2;; esac; "
    )
}
