"""A Sparkplug node and its store, called as the service calls them, with verdicts from the test."""

import threading

from motord.outputs.sparkplug.node import SparkplugNode
from motord.store.store import Store


class NodeHarness:
    def __init__(self, config, fault_types):
        config.state_dir.mkdir(exist_ok=True)
        self.store = Store(config.state_dir, 10**8)
        try:
            self.node = SparkplugNode(config, fault_types, self.store)
        except Exception:
            self.store.close()
            raise
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll_node)

    def start(self):
        self.node.start()
        self._thread.start()

    def publish_verdict(self, verdict):
        """Stage, commit and publish `verdict`, in the same order as the service."""
        with self._lock:
            self.node.stage_verdict(verdict)
            self.store.commit()
            self.node.publish_verdict(verdict)

    def stop(self):
        if not self._stop_event.is_set():
            self._stop_event.set()
            if self._thread.is_alive():
                self._thread.join()
            self.node.stop()
            self.store.close()

    def _poll_node(self):
        """Poll the node every 30 ms until the harness is stopped."""
        while not self._stop_event.wait(0.03):
            with self._lock:
                self.node.poll()
