//! A caller and a node, joined by a socket, with a spool each.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rollcall_schemas::text::Bytes;
use rollcall_spool::{
    About, Channel, Fetched, FrozenTree, NodeSpool, SlotTree, Spool, SpoolError, Target, TreePath,
    new_job_id, serve,
};
use tempfile::TempDir;

struct Site(TempDir);

/// A job whose snapshot is held until this is dropped.
struct Job {
    id: String,
    node: NodeSpool,
    snapshot: PathBuf,
    tree: PathBuf,
    files_sent: u64,
}

fn paths(texts: &[&str]) -> Vec<TreePath> {
    texts
        .iter()
        .map(|text| TreePath::new(text.as_ref()).unwrap())
        .collect()
}

fn write(root: &Path, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Each entry below `root` with its mode, and its content and time or its target.
fn contents(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap() {
        let path = entry.unwrap().path();
        let name = Path::new(path.file_name().unwrap());
        let metadata = path.symlink_metadata().unwrap();
        let detail = if metadata.is_symlink() {
            format!("{:?}", fs::read_link(&path).unwrap())
        } else if metadata.is_dir() {
            all.extend(
                contents(&path)
                    .into_iter()
                    .map(|(inner, it)| (name.join(inner), it)),
            );
            String::new()
        } else {
            format!(
                "{:?} {:?}",
                fs::read(&path).unwrap(),
                metadata.modified().unwrap()
            )
        };
        all.insert(name.into(), format!("{:o} {detail}", metadata.mode()));
    }
    all
}

fn names(root: &Path) -> Vec<String> {
    contents(root)
        .into_keys()
        .map(|path| path.display().to_string())
        .collect()
}

impl Site {
    fn with(files: &[(&str, &str)]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.project()).unwrap();
        for (path, content) in files {
            write(&site.project(), path, content);
        }
        site
    }

    fn project(&self) -> PathBuf {
        self.0.path().join("project")
    }

    fn freeze(&self, id: &str, limit: u64) -> Result<FrozenTree, SpoolError> {
        let spool = Spool::at(self.0.path().join("caller"));
        FrozenTree::of(&self.project(), Bytes(limit), &spool, id)
    }

    fn connect(&self) -> NodeSpool {
        let (ours, nodes) = UnixStream::pair().unwrap();
        let spool = Spool::at(self.0.path().join("node"));
        std::thread::spawn(move || serve(Channel::new(nodes).unwrap(), Ok(spool)));
        NodeSpool::new(Channel::new(ours).unwrap())
    }

    fn start(&self) -> Job {
        self.start_fetching(&[])
    }

    fn start_fetching(&self, fetch_paths: &[&str]) -> Job {
        let id = new_job_id();
        let about = About {
            job_id: id.clone(),
            project: self.project().into(),
            fetch_paths: paths(fetch_paths),
            ..About::default()
        };
        let frozen = self.freeze(&id, 1 << 20).unwrap();
        let mut node = self.connect();
        let mut files_sent = 0;
        let ready = node
            .sync(&id, about, Some(&frozen), |files, _| files_sent = files)
            .unwrap();
        Job {
            id,
            node,
            snapshot: ready.snapshot.into(),
            tree: ready.tree.into(),
            files_sent,
        }
    }

    fn fetch(&self, job: &Job, asked: &[&str], overwrites: bool) -> Fetched {
        let target = Target::in_place(&self.project(), "id").overwrite(overwrites);
        self.connect()
            .fetch(&job.id, &paths(asked), target)
            .unwrap()
    }
}

#[test]
fn modes_links_times_and_odd_names_arrive_and_what_git_ignores_does_not() {
    let site = Site::with(&[
        (".gitignore", "*.log\n!keep.log\n/data/\n"),
        ("src/.gitignore", "tmp"),
    ]);
    let project = site.project();
    for name in [
        &b"a b"[..],
        b"-rf",
        b"new\nline",
        b"\xff\xfe",
        b"$(x)*",
        b"keep.log",
        &[b'n'; 255],
    ] {
        write(&project, OsStr::from_bytes(name), name);
    }
    write(&project, "src/data/kept", "");
    fs::set_permissions(project.join("a b"), Permissions::from_mode(0o551)).unwrap();
    fs::create_dir(project.join("empty")).unwrap();
    fs::set_permissions(project.join("empty"), Permissions::from_mode(0o710)).unwrap();
    symlink("/nowhere", project.join("dangling")).unwrap();
    symlink("src", project.join("inner")).unwrap();
    let wanted = contents(&project);

    for ignored in ["a.log", "data/big", "src/tmp", ".git/HEAD"] {
        write(&project, ignored, "ignored");
    }
    assert_eq!(contents(&site.start().tree), wanted);
}

#[test]
fn a_gitignore_holds_however_it_was_saved_and_rollcallignore_has_the_last_word() {
    let site = Site::with(&[(".env", ""), ("a", "")]);
    let utf16 = "\u{feff}.env\r\n.*ignore\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    for content in [
        &b"\xef\xbb\xbf.env\r\n.*ignore"[..],
        b"# caf\xe9\n[\n.env  \n.*ignore\n",
        &utf16.collect::<Vec<_>>(),
    ] {
        write(&site.project(), ".gitignore", content);
        assert_eq!(names(&site.start().tree), ["a"]);
    }
    write(&site.project(), ".rollcallignore", "!.env\na\n");
    assert_eq!(names(&site.start().tree), [".env"]);
}

#[test]
fn the_rules_above_the_directory_hold_only_inside_a_repository() {
    let site = Site::with(&[("a", ""), ("b", ""), ("c", "")]);
    write(site.0.path(), ".gitignore", "/project/a");
    assert_eq!(names(&site.start().tree), ["a", "b", "c"]);
    write(site.0.path(), ".git/info/exclude", "b");
    assert_eq!(names(&site.start().tree), ["c"]);
}

#[test]
fn a_tree_above_the_limit_is_refused_with_its_largest_parts() {
    let site = Site::with(&[("data/a", "1234"), ("data/b", "1234"), ("c", "123")]);
    assert!(site.freeze("one", 11).is_ok());
    let error = site.freeze("two", 10).unwrap_err().to_string();
    assert!(
        error.contains("holds 11 B, above the limit of 10 B"),
        "{error}"
    );
    assert!(error.contains("data (8 B), c (3 B)"), "{error}");
}

#[test]
fn only_new_content_is_sent_whether_the_last_job_runs_is_over_or_has_left_results() {
    for case in ["runs", "is over", "has left results"] {
        let site = Site::with(&[("a", "1"), ("b", "2"), ("c", "3"), ("d", "4")]);
        let mut first = site.start();
        assert_eq!(first.files_sent, 4);
        if case == "has left results" {
            write(&first.tree, "out", "");
        }
        if case != "runs" {
            first.node.release().unwrap();
        }
        let project = site.project();
        write(&project, "a", "5");
        write(&project, "copy", "4");
        fs::rename(project.join("b"), project.join("renamed")).unwrap();
        File::open(project.join("c"))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();

        let second = site.start();
        assert_eq!(second.files_sent, 1, "{case}");
        assert_eq!(contents(&second.tree), contents(&project), "{case}");
    }
}

#[test]
fn two_jobs_share_no_file_and_a_file_that_one_has_changed_is_not_passed_on() {
    let site = Site::with(&[("a", "1"), ("b", "2")]);
    let first = site.start();
    write(&first.tree, "a", "x");
    let of_first = contents(&first.tree);

    let second = site.start();
    assert_eq!(contents(&second.tree), contents(&site.project()));
    write(&second.tree, "b", "y");
    assert_eq!(contents(&first.tree), of_first);
}

#[test]
fn an_idle_snapshot_or_a_frozen_copy_that_has_been_damaged_is_not_passed_on() {
    let site = Site::with(&[("a", "1"), ("b", "2")]);
    let mut first = site.start();
    first.node.release().unwrap();
    fs::remove_file(first.tree.join("a")).unwrap();
    let mut second = site.start();
    assert_eq!(contents(&second.tree), contents(&site.project()));
    second.node.release().unwrap();

    let frozen = site.freeze("id", 100).unwrap();
    write(site.0.path(), "caller/frozen/id/tree/b", "x");
    let synced = site
        .connect()
        .sync("id", About::default(), Some(&frozen), |_, _| {});
    assert!(
        synced
            .unwrap_err()
            .to_string()
            .ends_with("start the job again")
    );
    drop(frozen);
    assert_eq!(contents(&site.start().tree), contents(&site.project()));
}

#[test]
fn a_change_that_keeps_a_files_size_and_time_is_a_result_and_is_not_passed_on() {
    for is_over in [false, true] {
        let site = Site::with(&[("config", "lr=0.1")]);
        let mut first = site.start();
        let path = first.tree.join("config");
        let before = path.metadata().unwrap();
        // The kernel's clock for files moves in steps.
        while path.metadata().unwrap().ctime_nsec() == before.ctime_nsec() {
            write(&first.tree, "config", "lr=0.9");
            File::open(&path)
                .unwrap()
                .set_modified(before.modified().unwrap())
                .unwrap();
        }
        if is_over {
            assert_eq!(first.node.release().unwrap().files, 1);
        }
        assert_eq!(contents(&site.start().tree), contents(&site.project()));
        assert_eq!(site.fetch(&first, &["config"], false).conflicts.len(), 1);
    }
}

#[test]
fn a_path_to_fetch_that_is_a_link_is_named_and_a_sweep_moves_nothing_from_beyond_a_link() {
    let site = Site::with(&[]);
    let scratch = tempfile::tempdir().unwrap();
    write(scratch.path(), "data/a", "");
    symlink(&scratch, site.project().join("out")).unwrap();
    let job = site.start_fetching(&["out/data"]);
    SlotTree::create(&job.snapshot)
        .unwrap()
        .put_results_aside(1, 1)
        .unwrap();
    assert_eq!(names(scratch.path()), ["data", "data/a"]);

    let problems = site.fetch(&job, &["out"], false).problems;
    assert!(
        problems[0].starts_with("out: it is a link to /"),
        "{problems:?}"
    );
}

#[test]
fn a_job_whose_caller_has_vanished_keeps_its_files() {
    let site = Site::with(&[("a", "1")]);
    let tree = site.start().tree;
    let is_in_use = || site.connect().list(false).unwrap().snapshots[0].is_in_use;
    while is_in_use() {
        std::thread::yield_now();
    }
    site.start();
    assert_eq!(names(&tree), ["a"]);
}

#[test]
fn old_snapshots_go_but_results_stay_until_they_are_fetched() {
    let site = Site::with(&[("code", "1"), ("notes", "2")]);
    let mut first = site.start();
    for path in ["out/model", "notes", "__pycache__/code.pyc"] {
        write(&first.tree, path, "new");
    }
    assert_eq!(first.node.release().unwrap().files, 2);
    let long_ago = SystemTime::now() - Duration::from_secs(400 * 86_400);
    File::open(&first.snapshot)
        .unwrap()
        .set_modified(long_ago)
        .unwrap();

    let run_another = || site.start().node.release().unwrap();
    let count = |folder| fs::read_dir(site.0.path().join(folder)).unwrap().count();
    run_another();
    run_another();
    assert_eq!(names(&first.tree), ["notes", "out", "out/model"]);
    assert_eq!([count("node/snapshots"), count("caller/frozen")], [2, 1]);

    site.fetch(&first, &["out"], false);
    run_another();
    assert_eq!(names(&first.tree), ["notes"]);
    site.fetch(&first, &["."], false);
    run_another();
    assert_eq!(count("node/snapshots"), 1);
}

#[test]
fn a_result_that_has_changed_since_it_was_fetched_is_unfetched_again() {
    let site = Site::with(&[]);
    let mut job = site.start();
    write(&job.tree, "log", "1");
    site.fetch(&job, &["log"], false);
    write(&job.tree, "log", "12");
    assert_eq!(job.node.release().unwrap().files, 1);
}

#[test]
fn a_file_here_that_differs_is_kept_unless_the_user_says_otherwise() {
    let site = Site::with(&[("code", "1")]);
    let job = site.start();
    let read = |name: &str| fs::read_to_string(site.project().join(name)).unwrap();
    write(&site.project(), "code", "edited");
    write(&site.project(), "same", "a");
    write(&site.project(), "other", "mine");
    write(&job.tree, "same", "a");
    write(&job.tree, "other", "its");

    for _ in 0..2 {
        assert_eq!(site.fetch(&job, &["."], false).conflicts.len(), 1);
    }
    write(&job.tree, "other", "its second");
    site.fetch(&job, &["."], false);
    assert_eq!(
        names(&site.project()),
        ["code", "other", "other.id", "other.id.2", "same"]
    );
    assert_eq!(
        ["other", "other.id", "other.id.2"].map(read),
        ["mine", "its", "its second"]
    );

    assert_eq!(site.fetch(&job, &["."], true).conflicts, []);
    assert_eq!(["code", "other"].map(read), ["edited", "its second"]);
}

#[test]
fn a_result_below_a_link_here_is_not_written_and_stays_on_the_node() {
    let site = Site::with(&[]);
    let mut job = site.start();
    write(&job.tree, "out/model", "1");
    write(&job.tree, "plain", "2");
    let elsewhere = tempfile::tempdir().unwrap();
    symlink(&elsewhere, site.project().join("out")).unwrap();

    let fetched = site.fetch(&job, &["."], true);
    assert_eq!((fetched.files, fetched.problems.len()), (1, 1));
    assert_eq!(names(elsewhere.path()), [""; 0]);
    let left = job.node.release().unwrap();
    assert_eq!((left.files, left.example), (1, paths(&["out/model"]).pop()));
}

#[test]
fn tasks_that_write_the_same_file_each_find_it_as_it_was_copied_and_keep_their_own() {
    let site = Site::with(&[("code", "1"), ("out/log", "start")]);
    let job = site.start_fetching(&["out"]);
    let slots = [(); 2].map(|()| SlotTree::create(&job.snapshot).unwrap());
    for (task, slot) in [(1, &slots[0]), (2, &slots[1]), (3, &slots[0])] {
        assert_eq!(contents(&slot.root()), contents(&site.project()));
        write(&slot.root(), "out/log", task.to_string());
        write(&slot.root(), "out/deep/model", "");
        slot.put_results_aside(task, 1).unwrap();
    }
    for slot in slots {
        slot.clear();
        assert!(!slot.root().exists());
    }

    let target = Target::apart(&site.project(), "id", "n1");
    let fetched = site
        .connect()
        .fetch(&job.id, &paths(&["out"]), target)
        .unwrap();
    assert_eq!(fetched.files, 6);
    for task in 1..=3 {
        let path = site
            .project()
            .join(format!("rollcall-results/id/task-{task}/out/log"));
        assert_eq!(fs::read_to_string(path).unwrap(), task.to_string());
    }
}

#[test]
fn after_random_edits_each_snapshot_is_the_working_directory() {
    let mut random = fastrand::Rng::with_seed(1);
    let site = Site::with(&[]);
    let mut running = Vec::new();
    for round in 0..150 {
        for _ in 0..3 {
            let depth = random.usize(1..=3);
            let mut path = site.project();
            for _ in 0..depth {
                if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    let _ = fs::remove_file(&path);
                    fs::create_dir(&path).unwrap();
                }
                path.push(random.char('a'..='c').to_string());
            }
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            match random.u8(..5) {
                0 => {}
                1 => symlink(random.char('a'..='c').to_string(), path).unwrap(),
                2 => fs::create_dir(path).unwrap(),
                _ => fs::write(path, random.digit(4).to_string()).unwrap(),
            }
        }

        let mut job = site.start();
        assert_eq!(
            contents(&job.tree),
            contents(&site.project()),
            "round {round}"
        );
        if random.u8(..4) == 0 {
            write(&job.tree, "result", "");
        }
        if random.u8(..4) == 0 {
            running.push((contents(&job.tree), job));
        } else {
            job.node.release().unwrap();
        }
    }
    for (as_started, job) in running {
        assert_eq!(contents(&job.tree), as_started);
    }
}
