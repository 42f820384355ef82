//! One store under witnesses, whose owner's commands can be crashed at any step.

use lsm::{Db, KeyFile};
use simulator::{Disk, Files, Platform};

use super::{IMMORTAL, Opener, World};
use crate::seeds;

pub(super) struct Site {
    pub(super) world: World,
    pub(super) disk: Disk,
    pub(super) key: KeyFile,
}

impl Site {
    pub(super) fn new(seed: u64, key: KeyFile) -> Self {
        let platform = [Platform::Posix, Platform::Gramine][seed as usize % 2];
        Self { world: World::new(seed), disk: Disk::new(platform, seed, Files::new()), key }
    }

    /// A closed store that holds `new`, and an older copy of it that holds `old`.
    pub(super) fn with_history(seed: u64, key: KeyFile) -> (Self, Files) {
        let site = Self::new(seed, key);
        site.opener().create(&site.key).unwrap().put("k", "old").unwrap();
        let old = site.disk.files();
        site.open().unwrap().put("k", "new").unwrap();
        (site, old)
    }

    pub(super) fn opener(&self) -> Opener {
        self.world.spawn(&self.disk, IMMORTAL)
    }

    pub(super) fn open(&self) -> lsm::Result<Db> {
        self.opener().open(&self.key)
    }

    pub(super) fn survey(&self) -> lsm::witness::Survey {
        lsm::witness::survey(self.key.witnesses().unwrap(), &self.opener().options).unwrap()
    }

    /// Runs `act` in a process that dies after `calls`, and cuts the power. Says whether it died.
    pub(super) fn crash_in(
        &mut self,
        calls: u32,
        act: impl FnOnce(&Opener) -> lsm::Result<Db>,
    ) -> bool {
        let opener = self.world.spawn(&self.disk, calls);
        let outcome = act(&opener).and_then(|db| db.close());
        let died = opener.process.is_dead();
        assert!(died || outcome.is_ok(), "{outcome:?}");
        self.disk = self.disk.cut_power();
        died
    }
}

/// Runs `scenario` [at every step](seeds::at_every_step), with one seed for each platform. A step is
/// a call that a process makes to its disk or its witnesses.
pub(super) fn sweep_process_calls(scenario: impl Fn(u64, u32) -> bool) {
    for seed in 0..2 {
        seeds::at_every_step(30, |calls| scenario(seed, calls));
    }
}
