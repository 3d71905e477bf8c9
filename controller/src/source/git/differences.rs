//! The ways in which a module's files differ from those that 775f34c delivered for the same commit.
//!
//! Each is a suffix of the commit's digest, so it is known for as long as a record names the archive.

#[derive(Clone, Copy)]
pub enum Difference {
    Converted,
    Submodules,
    IgnoredPointers,
}

impl Difference {
    const ALL: [Self; 3] = [Self::Converted, Self::Submodules, Self::IgnoredPointers];

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Converted => "+converted",
            Self::Submodules => "+submodules",
            Self::IgnoredPointers => "+ignored",
        }
    }

    fn sentence(self) -> &'static str {
        match self {
            Self::Converted => {
                "The module may read files that .gitattributes converts (eol, ident or working-tree-encoding). Before \
                 the upgrade they were not converted."
            }
            Self::Submodules => {
                "The module may read the files of a Git submodule. Before the upgrade they were missing."
            }
            Self::IgnoredPointers => {
                "The module may look for Git LFS pointers that .sourceignore leaves out. Before the upgrade they were \
                 present."
            }
        }
    }
}

pub fn sentences(digest: &str) -> Vec<String> {
    let present = Difference::ALL.into_iter().filter(|it| digest.contains(it.suffix()));
    present.map(|it| it.sentence().to_owned()).collect()
}

pub fn without_suffixes(digest: &str) -> &str {
    digest.split_once('+').map_or(digest, |(bare, _)| bare)
}
