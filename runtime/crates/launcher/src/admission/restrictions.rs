//! Adds the entries of `--hide`, `--protect` and `--only` to a policy, as paths and as patterns.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_policy::{Field, PathSet, PatternList, Policy};

use super::entry::{Reading, Scope, has_wildcard};
use super::error::{BadEntry, Problem};
use crate::Options;
use crate::patterns::Carried;

/// An entry that may restrict nothing, which is worth a notice since it may be misspelt.
pub(super) struct Idle {
    pub entry: String,
    /// The search of the workspace may still find a match of this name deeper down.
    pub name: Option<OsString>,
    pub notice: String,
}

/// The entries of one flag so far.
struct List<'a> {
    scope: &'a Scope<'a>,
    field: Field,
    paths: Vec<PathBuf>,
    lines: PatternList,
    /// Whether `paths` say less than `lines`.
    has_patterns: bool,
    idle: Vec<Idle>,
}

/// Adds the restrictions of `options`. A project's file is not refused for a lone `!` line or an
/// `only` beside the workspace, since it is read from every folder of the project.
pub(super) fn add(
    scope: &Scope,
    options: &Options,
    is_project_file: bool,
    policy: &mut Policy,
) -> Result<Vec<Idle>> {
    let text = |paths: &[PathBuf]| paths.iter().map(|it| it.to_string_lossy().into()).collect();
    let top = scope.starts[..1].to_vec();
    let in_top = Scope { resolver: scope.resolver, starts: top.clone(), folders: top };
    let mut idle = Vec::new();
    for (field, scope, entries) in [
        (Field::Hide, scope, options.hide.clone()),
        (Field::Protect, scope, text(&options.protect)),
        (Field::Only, &in_top, text(&options.only)),
    ] {
        let (paths, lines, has_patterns) = Default::default();
        let mut list = List { scope, field, paths, lines, has_patterns, idle: Vec::new() };
        let mut carried = Vec::new();
        for entry in &entries {
            let added = match Carried::parse(entry) {
                Some(Carried::Path(path)) => list.add_path(path),
                Some(Carried::Patterns(patterns)) => {
                    carried.push(patterns);
                    continue;
                }
                None => list.add_entry(entry, is_project_file),
            };
            let (flag, entry) = (field.to_string(), entry.clone());
            added.map_err(|problem| BadEntry { flag, entry, problem })?;
        }
        idle.append(&mut list.idle);
        list.finish(carried, policy);
    }
    Ok(idle)
}

impl List<'_> {
    /// An entry may hold several lines, with comments among them.
    fn add_entry(&mut self, entry: &str, is_project_file: bool) -> Result<(), Problem> {
        let resolver = self.scope.resolver;
        // A real name may look like a pattern, as `[id].tsx` does.
        let is_odd = entry.contains(['[', '{', '\\', '\n', '?', '!', '$']) || entry.trim() != entry;
        let mut real = self.scope.literal(entry).filter(|path| is_odd && resolver.exists(path));
        if let Some(path) = real.next() {
            return real.chain([path]).try_for_each(|path| self.add_path(path));
        }
        let is_noise =
            |line: &&str| entry.contains('\n') && (line.is_empty() || line.starts_with('#'));
        for line in entry.split('\n').map(str::trim).filter(|line| !is_noise(line)) {
            let added = match line.strip_prefix('!') {
                Some(excepted) => self.add_exception(excepted),
                None => self.add_line(line),
            };
            match added {
                Err(problem @ (Problem::LoneException | Problem::OutsideWorkspace))
                    if is_project_file =>
                {
                    let notice = format!("`{} {line}` {problem}", self.field);
                    self.idle.push(Idle { entry: entry.into(), name: None, notice });
                    // An `only` that allows nothing must not allow everything.
                    self.has_patterns |= self.field == Field::Only;
                }
                added => added?,
            }
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Result<(), Problem> {
        let resolver = self.scope.resolver;
        // `--only src` must not open every other folder named `src`.
        let mut readings = self.scope.read(line, self.field != Field::Only)?;
        if self.field == Field::Only && readings.iter().any(|it| self.scope.is_granted(&it.start)) {
            readings.retain(|it| self.scope.is_granted(&it.start));
        }
        // A pattern may be meant for later files, but the folder that it starts in should exist.
        let is_plain = !has_wildcard(line);
        let is_there =
            |it: &Reading| (it.glob.is_none() || !is_plain) && resolver.exists(&it.start);
        if !readings.iter().any(is_there) {
            let is_deep = is_plain && readings.iter().any(|it| it.glob.is_some());
            let name = Path::new(line).file_name().filter(|_| is_deep).map(OsString::from);
            let notice = format!("`{} {line}` names nothing yet", self.field);
            self.idle.push(Idle { entry: line.into(), name, notice });
        }
        for reading in readings {
            if reading.glob.is_none() {
                // A final slash leaves out a file of that name.
                let is_file = || resolver.caller.open_file(&reading.start).is_ok();
                if !line.ends_with('/') || self.field == Field::Only || !is_file() {
                    self.add_path(reading.start)?;
                }
                continue;
            }
            self.lines.0.push(reading.line(resolver));
            self.has_patterns = true;
            if self.field == Field::Only {
                self.open_way_to(&resolver.real(&reading.start));
            }
        }
        Ok(())
    }

    fn add_path(&mut self, path: PathBuf) -> Result<(), Problem> {
        let resolver = self.scope.resolver;
        if self.field != Field::Only {
            self.paths.extend(resolver.link_and_target(&path));
            return Ok(());
        }
        let real = resolver.real(&path);
        if !self.scope.folders.iter().any(|top| real.starts_with(top)) {
            return Err(Problem::OutsideWorkspace);
        }
        self.lines.0.push(PatternList::escape(&real));
        self.has_patterns |= !resolver.exists(&real);
        self.open_way_to(&real);
        Ok(())
    }

    /// Under `--only`, a jail can create `path` only if the nearest folder that exists is writable.
    fn open_way_to(&mut self, path: &Path) {
        self.paths
            .extend(path.ancestors().find(|it| self.scope.resolver.exists(it)).map(Into::into));
    }

    fn add_exception(&mut self, text: &str) -> Result<(), Problem> {
        if self.paths.is_empty() && self.lines.0.is_empty() {
            return Err(Problem::LoneException);
        }
        let resolver = self.scope.resolver;
        for reading in self.scope.read(text, true)? {
            let (start, line) = (resolver.real(&reading.start), reading.line(resolver));
            if self.field != Field::Only {
                let folder = if reading.glob.is_some() { Some(&*start) } else { start.parent() };
                let is_restricted = |folder: &Path| {
                    self.lines.covers(folder, true)
                        || self.paths.iter().any(|it| folder.starts_with(it))
                };
                if folder.is_some_and(is_restricted) && text.trim_end_matches('/').contains('/') {
                    return Err(Problem::ExceptionInFolder);
                }
                let alone = PatternList(vec![line.clone()]);
                self.paths.retain(|path| alone.verdict(path, true).is_none());
            }
            self.lines.0.push(format!("!{line}"));
        }
        self.has_patterns |= self.field == Field::Only;
        Ok(())
    }

    fn finish(mut self, mut lists: Vec<PatternList>, policy: &mut Policy) {
        if self.field == Field::Only {
            // The list says nothing against what lies outside the project, or is given with `--write`.
            let closed =
                self.scope.folders.iter().map(|top| format!("!{}", PatternList::escape(top)));
            self.lines.0.splice(..0, ["/*".into()].into_iter().chain(closed));
            self.lines.0.extend(policy.write.iter().map(PatternList::escape));
        } else if self.scope.starts.first() == Some(&&*policy.workspace) {
            // A name that is meant for the workspace's content may also be one of its own folders.
            let way =
                policy.workspace.ancestors().filter(|it| self.lines.verdict(it, true).is_some());
            let way: Vec<_> = way.map(|it| format!("!{}", PatternList::escape(it))).collect();
            self.lines.0.extend(way);
        }
        lists.extend(self.has_patterns.then_some(self.lines));
        match self.field {
            Field::Hide => {
                policy.hide.extend(self.paths);
                policy.patterns.hide.extend(lists);
            }
            Field::Protect => {
                policy.protect.extend(self.paths);
                policy.patterns.protect.extend(lists);
            }
            _ => {
                if self.has_patterns || !self.paths.is_empty() {
                    let whole = || PathSet::from_iter([&policy.workspace]);
                    let so_far = policy.only.take().unwrap_or_else(whole);
                    policy.only = Some(so_far.intersection(&self.paths.into()));
                }
                policy.patterns.only.extend(lists);
            }
        }
    }
}
