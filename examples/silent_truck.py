"""Alert once when a truck has sent nothing for 10 minutes."""

from datetime import datetime

import flowgraph as fg


class Silence(fg.Process):
    def on_row(self, ping):
        self.set_timer("10m")  # In place of the timer that the last ping set.

    def on_timer(self, name):
        yield self.now, self.key
        self.forget()


flow = fg.Flow()  # With idle, time goes on even if the whole fleet falls silent.
pings = flow.input("pings", {"ts": datetime, "truck": str}, lateness="30s", idle="5s")
alerts = pings.process(Silence, "truck", {"ts": datetime, "truck": str}).view("alerts")
