"""One calendar for all the processes of a system. The recorder keeps it, and the others follow.

The keeper asks all in waves. A process answers once it is idle and all its mail has been received, and says whether
anything has happened to it since its last answer. When nothing has happened to any, there was a moment between two
waves at which all were idle and no mail was on its way. Only then does the clock move: in lockstep to the next timer,
and at a speed once, to set off.

Notes may be lost, so a process repeats its last one each second, and the keeper answers each that is out of date.
"""
