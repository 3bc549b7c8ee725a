//! The tree of running jails, and what its members share: slots, budgets and their end.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_base::{Denial, Error, Result, Tokens};
use subjail_policy::{Limit, Limits, PathSet};
use subjail_shim::{EmptyJail, Jail};

use super::cgroup::Cgroup;
use super::cgroup_parent::{self, CgroupParent};
use super::inbox::{self, Ending, Inbox, Message, Sender};
use super::sample::Sample;

/// A report lists no more different denials than this.
const MAX_DENIALS: usize = 100;
/// How often a launch that waits for a slot checks that its caller is still there.
const RECHECK: Duration = Duration::from_millis(200);

/// One running jail.
pub struct Node {
    identity: OnceLock<(String, PathBuf)>,
    pub(super) parent: Option<Arc<Node>>,
    pub(super) jail: OnceLock<Weak<Jail>>,
    pub(super) limits: Limits,
    pub(super) inbox: Sender,
    /// Shared by the whole tree. Held while a jail joins or leaves, and signalled afterwards.
    tree_lock: Arc<(Mutex<()>, Condvar)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    children: Vec<Arc<Node>>,
    is_closed: bool,
    /// This jail alone, as last sampled.
    own: Sample,
    cgroup: Option<Arc<Cgroup>>,
    /// The processor time of the descendants that have ended.
    ended_cpu_time: Duration,
    /// Whether a descendant was refused a fork under a limit that it shares with this jail.
    was_refused_below: bool,
    /// What descendants keep on disk: their copies of this jail's files and, once ended, all else.
    charged_folders: PathSet,
    /// These two include every descendant.
    tokens: Tokens,
    model_requests: u64,
    /// Each with the last time that it happened.
    denials: Vec<(Denial, Instant)>,
}

/// A jail's membership of the tree, given up when dropped.
pub struct Slot(Arc<Node>);

impl Node {
    /// Joins the tree below `parent`, waiting for a free slot under every ancestor's `--max-children`.
    pub fn slot(
        parent: Option<&Arc<Node>>,
        limits: Limits,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<(Slot, Inbox)> {
        let (sender, inbox) = inbox::new().cannot("create an event descriptor")?;
        let tree_lock = parent.map(|parent| parent.tree_lock.clone()).unwrap_or_default();
        let node = Arc::new(Node {
            identity: OnceLock::new(),
            parent: parent.cloned(),
            jail: OnceLock::new(),
            limits,
            inbox: sender,
            tree_lock,
            state: Mutex::default(),
        });
        if let Some(parent) = parent {
            let (tree_lock, changed) = &*parent.tree_lock;
            let mut held = lock(tree_lock);
            loop {
                if lock(&parent.state).is_closed || !is_wanted() {
                    return Err(Error::refused("the jail that asked has ended", "start it again"));
                }
                if parent.has_room() {
                    break;
                }
                held =
                    changed.wait_timeout(held, RECHECK).unwrap_or_else(PoisonError::into_inner).0;
            }
            lock(&parent.state).children.push(node.clone());
        }
        Ok((Slot(node), inbox))
    }

    /// A jail's first child shares its slot. Otherwise a tree whose slots are all held by parents
    /// that wait for their children would deadlock.
    fn has_room(&self) -> bool {
        let is_under =
            |node: &Node| node.limits.max_children.is_none_or(|most| node.slots_taken() < most);
        self.children().is_empty() || self.lineage().all(is_under)
    }

    fn slots_taken(&self) -> u64 {
        self.children().iter().map(|child| child.slots_taken().max(1)).sum()
    }

    pub fn id(&self) -> &str {
        self.identity.get().map_or("", |(id, _)| id)
    }

    /// The ids of the enclosing jails, outermost first, and then this one's.
    pub(crate) fn ids_from_the_top(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.lineage().map(|node| node.id().to_owned()).collect();
        ids.reverse();
        ids
    }

    fn children(&self) -> Vec<Arc<Node>> {
        lock(&self.state).children.clone()
    }

    /// This jail, then its parent, and so on up.
    fn lineage(&self) -> impl Iterator<Item = &Node> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
    }

    /// Takes no more children, ends those that there are, and waits for them.
    pub(super) fn close(&self) {
        let (tree_lock, changed) = &*self.tree_lock;
        let held = lock(tree_lock);
        lock(&self.state).is_closed = true;
        changed.notify_all();
        for child in self.children() {
            child.inbox.send(Message::End(Ending::Cancelled));
        }
        drop(changed.wait_while(held, |()| !self.children().is_empty()));
    }

    /// Sends `signal` to this jail and to every jail below it.
    pub(super) fn signal_all(&self, signal: i32) {
        self.jail.get().and_then(Weak::upgrade).inspect(|jail| jail.signal(signal));
        self.children().iter().for_each(|child| child.signal_all(signal));
    }

    pub(super) fn cgroup(&self) -> Option<Arc<Cgroup>> {
        lock(&self.state).cgroup.clone()
    }

    pub(super) fn record(&self, update: impl FnOnce(&mut Sample)) {
        update(&mut lock(&self.state).own);
    }

    /// How much more this jail may use before it, or a jail above it, is past `limit`.
    pub(super) fn headroom(&self, limit: Limit) -> u64 {
        let left =
            |node: &Node| Some(node.limits.get(limit)?.saturating_sub(node.total().get(limit)));
        self.lineage().filter_map(left).min().unwrap_or(u64::MAX)
    }

    /// The highest jail, from this one up, whose tree is past a limit.
    fn highest_excess(&self) -> Option<(usize, Limit)> {
        let excess =
            |(at, node): (usize, &Node)| Some((at, node.total().first_excess(node.limits)?));
        self.lineage().enumerate().filter_map(excess).last()
    }

    /// Ends this run if it is past a limit, with the runs above it that share that limit.
    pub(super) fn enforce(&self) {
        if let Some((holder, limit)) = self.highest_excess() {
            self.end_up_to(holder, limit);
        }
    }

    /// The outermost jail is told first. Otherwise it might see its child fail and exit by itself,
    /// and its report would not name the limit.
    fn end_up_to(&self, holder: usize, limit: Limit) {
        let lineage: Vec<_> = self.lineage().take(holder + 1).collect();
        lineage.iter().rev().for_each(|node| node.inbox.send(Message::End(Ending::Limit(limit))));
    }

    /// What this jail and its descendants use together.
    pub(super) fn total(&self) -> Sample {
        let (mut total, children) = {
            let state = lock(&self.state);
            (
                Sample { cpu_time: state.own.cpu_time + state.ended_cpu_time, ..state.own },
                state.children.clone(),
            )
        };
        children.iter().for_each(|child| total += child.total());
        total
    }

    pub(super) fn pass_refusal_up(&self) {
        let shares_limit = |above: &&Node| above.limits.processes == self.limits.processes;
        for above in self.lineage().skip(1).take_while(shares_limit) {
            lock(&above.state).was_refused_below = true;
        }
    }

    pub(super) fn was_refused_below(&self) -> bool {
        lock(&self.state).was_refused_below
    }

    pub(super) fn charged_folders(&self) -> PathSet {
        lock(&self.state).charged_folders.clone()
    }

    /// Counts what `folders` hold towards this jail's disk.
    pub(crate) fn charge_folders<'a>(&self, folders: impl IntoIterator<Item = &'a Path>) {
        lock(&self.state).charged_folders.extend(folders);
    }

    /// Tokens, model requests and denials.
    pub(super) fn model_use_and_denials(&self) -> (Tokens, u64, Vec<Denial>) {
        let state = lock(&self.state);
        (state.tokens, state.model_requests, state.denials.iter().map(|it| it.0.clone()).collect())
    }

    pub(super) fn denials_since(&self, time: Instant) -> Vec<Denial> {
        let state = lock(&self.state);
        state.denials.iter().filter(|(_, at)| *at >= time).map(|it| it.0.clone()).collect()
    }

    fn spent_budget(&self) -> Option<Limit> {
        let state = lock(&self.state);
        let spent =
            [(Limit::MaxTokens, state.tokens.total()), (Limit::MaxTurns, state.model_requests)];
        let is_gone =
            |&(limit, used): &(Limit, u64)| self.limits.get(limit).is_some_and(|most| used >= most);
        spent.into_iter().find(is_gone).map(|(limit, _)| limit)
    }
}

impl subjail_net::Account for Node {
    fn deny(&self, denial: Denial) {
        for node in self.lineage() {
            let denials = &mut lock(&node.state).denials;
            match denials.iter().position(|(known, _)| *known == denial) {
                Some(index) => denials[index].1 = Instant::now(),
                None if denials.len() < MAX_DENIALS => {
                    denials.push((denial.clone(), Instant::now()))
                }
                None => {}
            }
        }
    }

    fn admit_model_request(&self) -> bool {
        let _one_at_a_time = lock(&self.tree_lock.0);
        let lineage: Vec<_> = self.lineage().collect();
        let highest_spent = lineage
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, node)| Some((at, node.spent_budget()?)));
        let Some((holder, limit)) = highest_spent else {
            lineage.iter().for_each(|node| lock(&node.state).model_requests += 1);
            return true;
        };
        self.end_up_to(holder, limit);
        false
    }

    fn charge(&self, tokens: Tokens) {
        self.lineage().for_each(|node| lock(&node.state).tokens += tokens);
    }
}

impl Slot {
    pub fn node(&self) -> Arc<Node> {
        self.0.clone()
    }

    pub fn begin(&self, id: &str, folder: &Path) {
        let _ = self.0.identity.set((id.to_owned(), folder.to_owned()));
    }

    /// Gives the run a cgroup, inside its parent's, where the host allows. Returns the command's leaf.
    pub fn make_cgroup(&self, jail: &EmptyJail, is_worth_a_scope: bool) -> Option<PathBuf> {
        let above = match &self.0.parent {
            Some(parent) => {
                Ok(CgroupParent { folder: parent.cgroup()?.folder().to_owned(), max_tasks: None })
            }
            None => cgroup_parent::find(jail, self.0.id(), is_worth_a_scope),
        };
        let created = above.and_then(|CgroupParent { folder, max_tasks }| {
            let limits = self.0.limits.min(Limits { processes: max_tasks, ..Limits::default() });
            Cgroup::create(&folder, self.0.id(), limits)
        });
        let created =
            created.inspect_err(|error| log::debug!("the watchdog keeps the limits: {error}"));
        let cgroup = created.ok()?;
        Some(lock(&self.0.state).cgroup.insert(Arc::new(cgroup)).leaf())
    }

    /// The ids of the enclosing jails, outermost first.
    pub fn ancestors(&self) -> Vec<String> {
        self.0.parent.as_ref().map(|parent| parent.ids_from_the_top()).unwrap_or_default()
    }

    /// Ends the run with the outcome `error`.
    pub fn fail(&self, error: Error) {
        self.0.inbox.send(Message::End(Ending::Failed(error.message)));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let cgroup = lock(&self.0.state).cgroup.take();
        drop(cgroup);
        let Some(parent) = &self.0.parent else { return };
        let (tree_lock, changed) = &*self.0.tree_lock;
        let cpu_time = self.0.total().cpu_time;
        let mut folders = self.0.charged_folders();
        folders.extend(self.0.identity.get().map(|(_, folder)| folder.clone()));

        let _held = lock(tree_lock);
        let mut state = lock(&parent.state);
        state.children.retain(|child| !Arc::ptr_eq(child, &self.0));
        state.ended_cpu_time += cpu_time;
        state.charged_folders.extend(folders.iter().filter(|folder| folder.exists()));
        changed.notify_all();
    }
}
