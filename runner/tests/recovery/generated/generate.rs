//! Draws a change and its kills from a seed.
//!
//! Each seed uses only a few kinds of edit. A fault that shows only when nothing else changes would otherwise be rare.

use fastrand::Rng;

use super::case::*;
use super::engine::{Engine, Feature};

#[derive(Clone, Copy, PartialEq)]
enum Edit {
    Add,
    Import,
    Remove,
    Forget,
    Update,
    Reorder,
    ToggleSensitivity,
    Replace,
    ReplaceCreatingFirst,
    Resize,
    Rename,
    MoveToModule,
    MoveOneInstance,
    AddDependency,
    ReverseDependency,
    ChangeAlias,
    ToggleLifecycle,
}

const EDITS: [Edit; 17] = {
    use Edit::*;
    [
        Add,
        Import,
        Remove,
        Forget,
        Update,
        Reorder,
        ToggleSensitivity,
        Replace,
        ReplaceCreatingFirst,
        Resize,
        Rename,
        MoveToModule,
        MoveOneInstance,
        AddDependency,
        ReverseDependency,
        ChangeAlias,
        ToggleLifecycle,
    ]
};

pub struct Generator<'a> {
    engine: &'a Engine,
    rng: Rng,
}

impl<'a> Generator<'a> {
    pub fn new(engine: &'a Engine, seed: u64) -> Self {
        Self { engine, rng: Rng::with_seed(seed) }
    }

    pub fn change(&mut self) -> Change {
        let mut edits: Vec<_> = (0..self.rng.usize(1..=5)).map(|_| self.pick(&EDITS)).collect();
        // Most of the other edits make no call, and there must be calls to kill.
        edits.push(self.pick(&[
            Edit::Add,
            Edit::Update,
            Edit::Reorder,
            Edit::Replace,
            Edit::ReplaceCreatingFirst,
        ]));
        let has_faults = self.one_in(3);
        let mut resources = Vec::new();
        for number in 0..self.rng.u8(3..=9) {
            let mut resource = self.resource(number);
            if number == 1 {
                for block in resource.before.iter_mut().chain(&mut resource.after) {
                    block.repeat = match block.repeat {
                        Repeat::Count(0) | Repeat::ForEach(0) => Repeat::One,
                        repeat => repeat,
                    };
                }
            }
            if number == 1 || (number > 0 && !self.one_in(6)) {
                let edit = if number == 1 { edits[edits.len() - 1] } else { self.pick(&edits) };
                self.edit(&mut resource, edit, &mut resources);
                resource.fault = (has_faults && self.one_in(3)).then(|| self.fault(&mut resource));
            }
            resources.push(resource);
        }
        let release = self.pick(&[
            Release::First,
            Release::First,
            Release::DropsNestedAttribute,
            Release::RaisesSchemaVersion,
        ]);
        Change { resources, release, destroys: self.one_in(12) }
    }

    /// `journal` has the resource that each entry of an undisturbed apply is about.
    pub fn kill(&mut self, journal: &[u8]) -> Kill {
        use ExternalWrite::*;
        let has_own_backend = self.rng.bool();
        let victim = self.pick(&[Victim::Pod, Victim::Pod, Victim::CutOffPod, Victim::Engine]);
        // Managed state is in a local file, which is lost with the pod.
        let snapshot = match (has_own_backend, victim) {
            (true, _) => self.pick(&[None, Some(Snapshot::Interrupt), Some(Snapshot::Interval)]),
            (false, Victim::Engine) => self.pick(&[None, Some(Snapshot::Interval)]),
            (false, _) => None,
        };
        let snapshot = snapshot.filter(|_| self.engine.has(Feature::Snapshots));
        // After a snapshot, some of the apply should be left.
        let position = self.rng.usize(..=(journal.len() - 1) * if snapshot.is_some() { 2 } else { 3 } / 3);
        let resource = journal[position];
        Kill {
            has_own_backend,
            resource,
            entry: journal[..position].iter().filter(|earlier| **earlier == resource).count() as u8,
            snapshot,
            later_entries: if snapshot.is_some() { self.rng.u8(..6) } else { 0 },
            victim,
            external_write: (has_own_backend && self.one_in(3))
                .then(|| self.pick(&[Edit, Reorder, Taint, Remove, Copy])),
            recovers_twice: self.one_in(6),
            next: self.pick(&[Next::Finish, Next::Finish, Next::Revert, Next::Revert, Next::Destroy]),
        }
    }

    /// A resource that the change leaves alone.
    fn resource(&mut self, number: u8) -> Resource {
        use Condition::*;
        let is_built_in = number > 0 && self.engine.has(Feature::TerraformData) && self.one_in(6);
        let mut block = Block {
            place: self.pick(&[Place::Root, Place::Root, Place::Root, Place::Child, Place::Children]),
            repeat: self.repeat(),
            are_alike: self.one_in(5),
            provider: if self.one_in(8) { Provider::Alias } else { Provider::Default },
            is_sensitive: self.one_in(5),
            has_nested_values: self.rng.bool(),
            has_write_only_value: self.engine.has(Feature::WriteOnly) && self.one_in(4),
            creates_first: self.one_in(8),
            skips_destroy: self.engine.has(Feature::SkipDestroy) && self.one_in(6),
            provisions_on_create: self.one_in(if is_built_in { 2 } else { 8 }),
            provisions_on_destroy: self.one_in(10),
            ..Block::default()
        };
        if self.engine.has(Feature::ProviderForEach) && self.one_in(10) {
            block.provider = self.pick(&[Provider::ByKey, Provider::ByValue]);
            if block.place != Place::Children {
                (block.place, block.repeat) = (Place::Root, Repeat::ForEach(self.rng.u8(1..8)));
            }
        }
        for _ in 0..self.rng.u8(..=number.min(2)) {
            block.needs.push(self.need(number));
        }
        Resource {
            number,
            is_built_in,
            before: Some(block.clone()),
            after: Some(block),
            condition: self.one_in(10).then(|| self.pick(&[Tainted, HasDeposed, Drifted, Deleted])),
            ..Resource::default()
        }
    }

    fn edit(&mut self, resource: &mut Resource, edit: Edit, earlier: &mut [Resource]) {
        let (Some(before), Some(after)) = (&mut resource.before, &mut resource.after) else { return };
        let is_keyed = matches!(after.provider, Provider::ByKey | Provider::ByValue);
        match edit {
            Edit::Import if self.engine.has(Feature::Import) => {
                let needs = vec![(self.rng.u8(..resource.number), Link::DependsOn)];
                *after = Block { needs, value: self.rng.u8(..2), ..Block::default() };
                (resource.before, resource.is_imported, resource.is_built_in) = (None, true, false);
            }
            Edit::Add | Edit::Import => resource.before = None,
            Edit::Forget if self.engine.has(Feature::Removed) => {
                (resource.after, resource.is_forgotten) = (None, true);
            }
            Edit::Remove | Edit::Forget => resource.after = None,
            Edit::Update => after.value += 1,
            Edit::Reorder => after.is_reordered = true,
            Edit::ToggleSensitivity => after.is_sensitive ^= true,
            Edit::Replace => after.force += 1,
            Edit::ReplaceCreatingFirst => (after.force, after.creates_first) = (1, true),
            Edit::Resize if is_keyed => after.repeat = Repeat::ForEach(self.rng.u8(1..8)),
            Edit::Resize => after.repeat = self.repeat(),
            Edit::MoveToModule if !is_keyed && after.place != Place::Children => {
                after.place = if after.place == Place::Root { Place::Child } else { Place::Root };
            }
            Edit::MoveOneInstance if !is_keyed => {
                (before.place, before.repeat) = (Place::Root, Repeat::Count(2));
                (after.place, after.repeat, after.is_renamed) = (Place::Root, Repeat::One, true);
            }
            Edit::Rename | Edit::MoveToModule | Edit::MoveOneInstance => {
                after.is_renamed = after.place != Place::Children;
            }
            Edit::AddDependency => after.needs.push(self.need(resource.number)),
            Edit::ReverseDependency => {
                // It then needs nothing, so no cycle can form.
                for (number, link) in std::mem::take(&mut after.needs) {
                    let other = &mut earlier[usize::from(number)];
                    if let Some(block) = other.after.as_mut().filter(|_| !other.is_imported) {
                        block.needs.push((resource.number, link));
                    }
                }
            }
            Edit::ChangeAlias if is_keyed => {}
            Edit::ChangeAlias => {
                after.provider =
                    if after.provider == Provider::Alias { Provider::Default } else { Provider::Alias };
            }
            Edit::ToggleLifecycle if self.engine.has(Feature::SkipDestroy) && self.rng.bool() => {
                after.skips_destroy ^= true;
            }
            Edit::ToggleLifecycle => after.creates_first ^= true,
        }
        if let Some(after) = resource.after.as_mut().filter(|_| !resource.is_imported) {
            after.value += u8::from(self.one_in(6));
            after.force += u8::from(self.one_in(10));
        }
    }

    fn fault(&mut self, resource: &mut Resource) -> Fault {
        use Fault::*;
        let fault =
            self.pick(&[WithoutObject, WithObject, WithUnknown, OnlyUnknown, WithWriteOnly, Provisioner]);
        match (fault, &mut resource.after) {
            (WithWriteOnly, _) if !self.engine.has(Feature::WriteOnly) => return WithUnknown,
            (WithWriteOnly, Some(after)) => after.has_write_only_value = true,
            (Provisioner, Some(after)) => after.provisions_on_create = true,
            _ => {}
        }
        fault
    }

    fn need(&mut self, number: u8) -> (u8, Link) {
        use Link::*;
        let links = [
            Argument,
            ForcingArgument,
            FirstInstance,
            SensitiveAttribute,
            Local,
            DataSource,
            DependsOn,
            ReplaceTriggeredBy,
        ];
        (self.rng.u8(..number), self.pick(&links))
    }

    fn repeat(&mut self) -> Repeat {
        match self.rng.u8(..4) {
            0 => Repeat::Count(self.rng.u8(..=3)),
            1 => Repeat::ForEach(self.rng.u8(..8)),
            _ => Repeat::One,
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }
}
