"""Running a graph: a task for each operator, bounded channels between them, numbered steps.

Begin with `station`, the loop of every task, and `sequencer`. The modules, by job:

A run         run, job, engine, conductor, stage, stats
The tasks     network, wiring, channel, sequencer, station, driver, branches, python, pacer
Operators     build, workforce, offline
Rows in       sources, feed, pump, mailbox, replay, watch, ledger
Time          intake, event_time, clock, key_clocks
Rows out      outputs, delivery, published, content, backlog, reports
Changes       changes, history, widening, replanning
Checkpoints   checkpoints, resuming
Scaling       spreading, remote, memory, spill
"""
