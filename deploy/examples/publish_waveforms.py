"""Feeds an `mqtt` source from interleaved little-endian float32 samples on standard input.

    my-daq | python publish_waveforms.py HOST PORT TOPIC RATE_HZ ia ib ic

To call a DAQ's library instead, replace the read from standard input. It needs only paho-mqtt.
"""

import json
import sys
import time

from paho.mqtt.client import CallbackAPIVersion, Client

host, port, topic, rate_hz, *names = sys.argv[1:]
header = {
    "motord_recording": 1,
    "rate_hz": float(rate_hz),
    "label": None,
    "channels": [{"name": name, "unit": ""} for name in names],
    "start": 0,
}
frame_bytes, frames_per_message = 4 * len(names), round(0.1 * float(rate_hz))

client = Client(CallbackAPIVersion.VERSION2)  # For a login, add username_pw_set() and tls_set().
client.connect(host, int(port))
client.loop_start()
# An exit before CONNACK would reset the connection, and lose the last messages.
while not client.is_connected():
    time.sleep(0.01)
while frames := sys.stdin.buffer.read(frame_bytes * frames_per_message):
    # At QoS 0, an outage drops messages. A queue would deliver old samples as if they were new.
    client.publish(topic, json.dumps(header).encode() + b"\n" + frames, qos=0)
    header["start"] += len(frames) // frame_bytes  # Also add any samples that the DAQ lost.
client.disconnect()
client.loop_stop()
