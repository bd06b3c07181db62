"""The installed wheel. NODES names two idle nodes of 4 cores and 2 GPUs, whose flops.core are 10 and 30."""

import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

import rollcall

SLOW, FAST = os.environ["NODES"].split()
BOTH = f"{SLOW},{FAST}"


def name(entry):
    return entry.split(":")[0]


def silent_node():
    listener = socket.create_server(("127.0.0.1", 0))
    return listener, f"127.0.0.1:{listener.getsockname()[1]}"


class Rollcall(unittest.TestCase):
    def setUp(self):
        state = tempfile.TemporaryDirectory()
        self.addCleanup(state.cleanup)
        os.environ["ROLLCALL_STATE_DIR"] = state.name

    def test_it_is_installed_with_its_types(self):
        package = Path(rollcall.__file__).parent
        self.assertTrue(package.is_relative_to(sys.prefix))
        self.assertEqual(len(list(package.parent.glob("rollcall-*.dist-info/**/LICENSE-*"))), 3)
        self.assertTrue((package / "py.typed").exists() and (package / "_native.pyi").exists())

    def test_a_store_that_had_to_be_created_is_a_warning(self):
        os.environ["ROLLCALL_STATE_DIR"] += "/unmounted"
        with self.assertWarnsRegex(RuntimeWarning, "created the store .*/unmounted"):
            rollcall.Cluster(BOTH).claim(np=1).release()

    def test_hosts_come_and_go_whether_or_not_it_is_live(self):
        for live in (False, True):
            with rollcall.Cluster("", live=live) as cluster:
                self.assertEqual(cluster.survey(), [])
                cluster.add_hosts(BOTH)
                cluster.remove_hosts(name(SLOW))
                [node] = cluster.survey()
                self.assertEqual((node.name, node.state, node.reason), (name(FAST), "up", None))
                self.assertEqual((node.usable_cores, node.free_cores, node.gpus, node.free_gpus), (4, 4, 2, 2))
                self.assertEqual(node.speeds["flops.core"], 30)
            self.assertRaisesRegex(rollcall.UsageError, "closed", cluster.survey)

    def test_what_is_not_known_is_none(self):
        listener, entry = silent_node()
        with listener:
            [node] = rollcall.Cluster(entry, timeout=0.3).survey()
        self.assertEqual((node.state, node.free_cores, node.gpus, node.capability), ("down", None, None, None))
        self.assertIn("silent", node.reason)

    def test_without_nodes_it_asks_what_the_command_would(self):
        self.assertEqual([node.name for node in rollcall.Cluster().survey()], [socket.gethostname()])
        script = "import rollcall; print(len(rollcall.Cluster().survey()))"
        count = subprocess.check_output([sys.executable, "-c", script], env={"ROLLCALL_HOSTS": BOTH})
        self.assertEqual(count, b"2\n")

    def test_a_map_goes_by_speed_and_a_refusal_has_reasons(self):
        cluster = rollcall.Cluster(BOTH)
        self.assertEqual(cluster.map(np=3).text(), f"{name(FAST)} slots=3\n")
        placement = cluster.map(np="2..99", gpus=1)
        self.assertEqual([(it.slots, it.share, len(it.gpus)) for it in placement.nodes], [(2, 0.25, 2), (2, 0.75, 2)])
        self.assertEqual(placement.nodes[1].node.speeds["flops.core"], 30)
        with self.assertRaisesRegex(rollcall.Never, "4 usable cores, 5 asked") as refusal:
            cluster.map(cores=5)
        copy = pickle.loads(pickle.dumps(refusal.exception))
        self.assertEqual([it.name for it in copy.rejected], [name(SLOW), name(FAST)])

    def test_a_map_chooses_cards_by_model_and_shares_them(self):
        cluster = rollcall.Cluster(FAST)
        (part,) = cluster.map(np=2, gpu_model="model b", per_gpu=2, gpu_mem=4, gpu_indices=True).nodes
        self.assertEqual((part.gpus, part.gpu_indices), (("b30", "b30"), (1, 1)))
        self.assertRaises(rollcall.Never, cluster.map, gpus=2, same_gpu_model=True)

    def test_bad_input_names_its_key(self):
        cluster = rollcall.Cluster(BOTH)
        for request in ({"mem": "8"}, {"np": range(3)}, {"cpus": 1}, {"where": "1 +"}, {"mount": "data"}):
            self.assertRaisesRegex(rollcall.UsageError, f"^{next(iter(request))}: ", cluster.map, **request)
        self.assertRaisesRegex(rollcall.UsageError, "openmpi", cluster.map().text, "lam")
        self.assertRaises(ValueError, rollcall.Cluster, "n[3-")
        self.assertRaisesRegex(ValueError, "wait", rollcall.Cluster, BOTH, wait=-1)

    def test_a_claim_ends_with_its_block_its_last_reference_or_its_process(self):
        cluster = rollcall.Cluster(BOTH)
        with self.assertRaises(ZeroDivisionError), cluster.claim(np=8) as claim:
            self.assertTrue(claim.is_held)
            self.assertRaises(rollcall.NotNow, cluster.map)
            self.assertEqual([node.free_cores for node in cluster.survey()], [0, 0])
            raise ZeroDivisionError
        self.assertFalse(claim.is_held)
        claim.release()
        cluster.claim(np=8)
        subprocess.run(
            [sys.executable, "-c", f"import rollcall; c = rollcall.Cluster({BOTH!r}).claim(np=8)"], check=True
        )
        self.assertEqual(cluster.map(all_cpus=True).ranks, 8)

    def test_other_threads_run_while_it_waits(self):
        listener, entry = silent_node()

        def answer():
            with listener, listener.accept()[0] as peer:
                peer.recv(1000)
                peer.sendall(b'Content-Length: 43\n\n<xmlsysd><status ready="true"/></xmlsysd> \n')

        threading.Thread(target=answer).start()
        self.assertEqual(rollcall.Cluster(entry, timeout=30).survey()[0].state, "up")

    def test_ctrl_c_ends_a_wait(self):
        listener, entry = silent_node()
        peers = []

        def interrupt():
            peers.append(listener.accept()[0])
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        with listener:
            self.assertRaises(KeyboardInterrupt, rollcall.Cluster(entry, timeout=3600).survey)
        peers[0].close()

    def test_a_sweep_runs_here_and_is_resumed(self):
        work = Path(os.environ["ROLLCALL_STATE_DIR"])
        command = ["sh", "-c", 'echo "$0 $1 $WORD"; [ $1 != 2 ] || [ -e mended ]']
        options = {"logs": work / "logs", "chdir": work, "env": {"WORD": "w"}, "jobs": 2, "oversubscribe": True}
        cluster = rollcall.Cluster("local://here", timeout=60)

        report = cluster.each(command, ["a b"], range(1, 4), **options)
        self.assertEqual((report.exit_code, report.succeeded, report.failed), (1, 2, 1))
        self.assertEqual([(one.task, one.values, one.code) for one in report.failures], [(2, ("a b", "2"), 1)])
        self.assertEqual((work / "logs/3.out").read_text(), "a b 3 w\n")

        self.assertRaisesRegex(rollcall.UsageError, "earlier sweep", cluster.each, command, ["a"], [1], **options)
        (work / "mended").touch()
        report = cluster.each(command, ["a b"], range(1, 4), resume=True, **options)
        self.assertEqual((report.exit_code, report.succeeded, report.skipped), (0, 1, 2))
        self.assertRaises(rollcall.Never, cluster.each, ["true"], [1], mem="900T")
        self.assertRaisesRegex(rollcall.UsageError, "expected a list", cluster.each, "true", [1])

    def test_ctrl_c_ends_a_sweep_once_its_tasks_are_gone(self):
        pid_file = Path(os.environ["ROLLCALL_STATE_DIR"]) / "pid"
        command = ["sh", "-c", f"echo $$ >{pid_file}; kill -INT $0; exec sleep 600"]
        cluster = rollcall.Cluster("local://here", timeout=60)
        self.assertRaises(KeyboardInterrupt, cluster.each, command, [os.getpid()], oversubscribe=True)
        self.assertRaises(ProcessLookupError, os.kill, int(pid_file.read_text()), 0)

    def test_its_threads_leave_signals_to_the_program(self):
        script = f"""import os, rollcall, signal
cluster = rollcall.Cluster({BOTH!r}, live=True)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
cluster.survey()
signal.sigwait([signal.SIGTERM])"""
        subprocess.run([sys.executable, "-c", script], check=True)

    def test_a_fork_neither_hangs_nor_releases_its_parents_claim(self):
        cluster = rollcall.Cluster(BOTH, live=True)

        def child():
            self.assertRaisesRegex(rollcall.UsageError, "fork", cluster.survey)
            self.assertFalse(claim.is_held)
            claim.release()
            cluster.close()
            self.assertRaises(rollcall.NotNow, rollcall.Cluster(BOTH).map)

        with cluster.claim(np=8) as claim:
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            self.assertEqual(process.exitcode, 0)


if __name__ == "__main__":
    unittest.main()
