<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
  <interface name="org.opencomb.Queen1">
    <!-- Amend:
         Change a mission's words or priority. A working bee takes new words in at the next heartbeat.
         Keys of `amendment`: prompt (s), priority (x, optional).
         Keys of `result`: id (s), bee (s), state (s), waiting_for (s), cycle (s), source (s), instigators
         (as), priority (x), created (d), hops (x), tainted (b), tokens (x), prompt (s).
    -->
    <method name="Amend">
      <arg name="id" type="s" direction="in"/>
      <arg name="amendment" type="a{sv}" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Approve:
         Land a held harvest, or with `paths` (relative to the honey) a part of it; or allow what was asked.
         An empty path is all that does not conflict. With `always`, a question's answer becomes a rule. The
         result says what was done.
    -->
    <method name="Approve">
      <arg name="id" type="s" direction="in"/>
      <arg name="paths" type="aay" direction="in"/>
      <arg name="always" type="b" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Ask:
         Give a bee a mission that goes before all others, and return its id at once. CycleEnded follows.
         `without` names capabilities to switch off this once, and `path` is a PATH in which to find the
         bright.
         Keys of `options`: auth (s, optional), without (as), path (s).
    -->
    <method name="Ask">
      <arg name="bee" type="s" direction="in"/>
      <arg name="message" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Assign:
         Queue a mission. With no `bee`, the queen picks one that has the capabilities in `needs`.
         Keys of `options`: bee (s), needs (as), priority (x), auth (s, optional).
         Keys of `result`: id (s), bee (s), state (s), waiting_for (s), cycle (s), source (s), instigators
         (as), priority (x), created (d), hops (x), tainted (b), tokens (x), prompt (s).
    -->
    <method name="Assign">
      <arg name="mission" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Authorize:
         Give the hive's passphrase. For five minutes, this connection may do what needs it.
    -->
    <method name="Authorize">
      <arg name="passphrase" type="h" direction="in"/>
    </method>
    <!-- Bee:
         One bee, with its badges in full.
         Keys of `result`: name (s), state (s), fault (s), bright (s), model (s), public (b), login (b),
         badges (a{sv}), limits (a{sv}), beacons (s), tokens_today (x), schedule (s), mission (s).
    -->
    <method name="Bee">
      <arg name="name" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- BeeAdd:
         Write and seal a new bee. The result lists what it still needs before it can fly.
         Keys of `changes`: bright (s, optional), model (s, optional), provider (s, optional), command (as,
         optional), public (b, optional), schedule (s, optional), mission (s, optional), check (s, optional),
         script (ay, optional), badges (a{sv}), path (s).
    -->
    <method name="BeeAdd">
      <arg name="name" type="s" direction="in"/>
      <arg name="changes" type="a{sv}" direction="in"/>
      <arg name="result" type="as" direction="out"/>
    </method>
    <!-- BeeEdit:
         Change a bee's settings and seal them. The result is as for BeeAdd.
         Keys of `changes`: bright (s, optional), model (s, optional), provider (s, optional), command (as,
         optional), public (b, optional), schedule (s, optional), mission (s, optional), check (s, optional),
         script (ay, optional), badges (a{sv}), path (s).
    -->
    <method name="BeeEdit">
      <arg name="name" type="s" direction="in"/>
      <arg name="changes" type="a{sv}" direction="in"/>
      <arg name="result" type="as" direction="out"/>
    </method>
    <!-- BeeLogin:
         As Run, for the vendor's own sign-in. The bee uses that login from then on, and can read it.
         Keys of `options`: bee (s), badges (a{sv}), auth (s, optional), terminal (b), tell_ready (b), cwd
         (ay), env (a{ss}), path (s), ports (ax).
    -->
    <method name="BeeLogin">
      <arg name="bee" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="stdin" type="h" direction="in"/>
      <arg name="stdout" type="h" direction="in"/>
      <arg name="stderr" type="h" direction="in"/>
      <arg name="lifeline" type="h" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- BeeRemove:
         Remove a bee with its HOME, memory, missions and grants. Its receipts and its held work stay.
    -->
    <method name="BeeRemove">
      <arg name="name" type="s" direction="in"/>
    </method>
    <!-- Bees:
         Every bee. Its state is "idle", "flying", or "grounded" with the reason in `fault`.
         Keys of `result`: name (s), state (s), fault (s), bright (s), model (s), public (b), login (b),
         badges (a{sv}), limits (a{sv}), beacons (s), tokens_today (x), schedule (s), mission (s).
    -->
    <method name="Bees">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Cancel:
         Drop a mission, stopping its bee at once if it is at work. Returns the mission's whole id.
    -->
    <method name="Cancel">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Capabilities:
         What the bee's bright declares, crossed with the registry and its badges.
         Keys of `result`: name (s), active (b), proficiency (s), constraints (s), why_not (s).
    -->
    <method name="Capabilities">
      <arg name="bee" type="s" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- CapabilitySwitch:
         Switch a capability on or off for one bee, in the registry. It governs the very next call.
    -->
    <method name="CapabilitySwitch">
      <arg name="bee" type="s" direction="in"/>
      <arg name="name" type="s" direction="in"/>
      <arg name="active" type="b" direction="in"/>
    </method>
    <!-- Cycle:
         A cycle's receipt, read back from the audit log with its signature checked, and what came after.
         An id is any unique beginning of one, or "last". `harvest` says where its changes are now.
         Keys of `result`: summary (s), harvest (s), answer (s), receipt (a{sv}), sequels (aa{sv}).
    -->
    <method name="Cycle">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Cycles:
         Up to `most` cycles (1,000 at most), the newest first. `before` (an id) and `bee` may be empty.
         Keys of `result`: id (s), bee (s), summary (s), started (d), ended (d), status (s), harvest (s),
         file_count (x).
    -->
    <method name="Cycles">
      <arg name="most" type="x" direction="in"/>
      <arg name="before" type="s" direction="in"/>
      <arg name="bee" type="s" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Dashboard:
         A link that opens the dashboard once, within ten minutes. Whoever has it can act as the keeper.
    -->
    <method name="Dashboard">
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Diff:
         A cycle's changes as a git patch: what is held or still flying, and otherwise what landed.
         From then on, Approve refuses if what is held is no longer what this showed.
    -->
    <method name="Diff">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="h" direction="out"/>
    </method>
    <!-- Follow:
         A cycle's progress until it has its receipt: lines of JSON, each with a `kind` and a `text`.
         The kinds are "text" from the model, a command's "output", a "tool" call and ocomb's own "note". A
         mission that has not flown yet is followed through its wait.
    -->
    <method name="Follow">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="h" direction="out"/>
    </method>
    <!-- HeldMessage:
         All of a message that waits in the inbox, with the tainted `evidence` behind it if there is any.
         Keys of `result`: text (s), evidence (s).
    -->
    <method name="HeldMessage">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Inbox:
         All that waits for the keeper, the oldest first.
         Keys of `result`: id (s), kind (s), bee (s), cycle (s), title (s), reasons (as), details (a{sv}),
         since (d).
    -->
    <method name="Inbox">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Land:
         Inspect a flying cycle's work so far, and land it. An empty id means the only cycle flying.
    -->
    <method name="Land">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Memory:
         The bee's next context, by zone. While `session` lasts, the bright has the past and is not sent it.
         Keys of `result`: horizon (b), session (s), zones (aa{sv}), warnings (as).
    -->
    <method name="Memory">
      <arg name="bee" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- MemoryForget:
         Forget each pin, message and summary that has `words`, or with none everything.
         The result is how many messages went. What the bright has put in its own HOME stays.
    -->
    <method name="MemoryForget">
      <arg name="bee" type="s" direction="in"/>
      <arg name="words" type="s" direction="in"/>
      <arg name="result" type="x" direction="out"/>
    </method>
    <!-- MemoryPin:
         Add words that the bee is always given, byte for byte. The result holds any warnings.
    -->
    <method name="MemoryPin">
      <arg name="bee" type="s" direction="in"/>
      <arg name="words" type="s" direction="in"/>
      <arg name="result" type="as" direction="out"/>
    </method>
    <!-- MemorySearch:
         The bee's messages that have `words`, the newest first: up to 100, and up to 30 MiB.
         Keys of `result`: cycle (s), time (d), text (s).
    -->
    <method name="MemorySearch">
      <arg name="bee" type="s" direction="in"/>
      <arg name="words" type="s" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Messages:
         The latest messages, the newest first.
         Keys of `result`: id (s), bee (s), state (s), waiting_for (s), cycle (s), source (s), instigators
         (as), priority (x), created (d), hops (x), tainted (b), tokens (x), prompt (s).
    -->
    <method name="Messages">
      <arg name="most" type="x" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Missions:
         Up to 1,000 open missions in the order of their flight, or with `ended` the latest of any state.
         Keys of `result`: id (s), bee (s), state (s), waiting_for (s), cycle (s), source (s), instigators
         (as), priority (x), created (d), hops (x), tainted (b), tokens (x), prompt (s).
    -->
    <method name="Missions">
      <arg name="ended" type="b" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- PassphraseSet:
         Set the passphrase needed for all that widens rights or lands held work. An empty one removes it.
    -->
    <method name="PassphraseSet">
      <arg name="new" type="h" direction="in"/>
    </method>
    <!-- Pause:
         Pause or resume all missions. To resume also tries again the keys that a provider refused.
    -->
    <method name="Pause">
      <arg name="paused" type="b" direction="in"/>
    </method>
    <!-- Plans:
         How many missions are in each state, when each schedule is next due, and what keeps bees waiting.
         Keys of `result`: paused (b), passphrase (b), concurrency (x), missions (a{sx}), next_runs (a{sd}),
         obstacles (a{ss}).
    -->
    <method name="Plans">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Reject:
         Discard a held harvest, or refuse what was asked. The bee is told the reason.
    -->
    <method name="Reject">
      <arg name="id" type="s" direction="in"/>
      <arg name="reason" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Run:
         Run a command as one cycle, and return its id at once.
         The cell holds the three streams themselves, so pass fresh pipes, or with `terminal` a fresh pty.
         `lifeline` is one end of a socket pair. It is closed when the cycle has its receipt; closing the
         other end stops the cycle, and a byte written there is a signal's number for the command. With
         `tell_ready`, one byte comes from it when the honey is staged and the cell is built.
         Keys of `options`: bee (s), badges (a{sv}), auth (s, optional), terminal (b), tell_ready (b), cwd
         (ay), env (a{ss}), path (s), ports (ax).
    -->
    <method name="Run">
      <arg name="argv" type="aay" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="stdin" type="h" direction="in"/>
      <arg name="stdout" type="h" direction="in"/>
      <arg name="stderr" type="h" direction="in"/>
      <arg name="lifeline" type="h" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Send:
         Send the keeper's message to these bees, or with none named to every private bee that has a model.
         Keys of `result`: id (s), bee (s), state (s), waiting_for (s), cycle (s), source (s), instigators
         (as), priority (x), created (d), hops (x), tainted (b), tokens (x), prompt (s).
    -->
    <method name="Send">
      <arg name="bees" type="as" direction="in"/>
      <arg name="message" type="s" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Settings:
         What SettingsChange can change, and the choices for `bright` and `enclosure`.
         `bright` and `model` are a new bee's. `sharp`, `condensed` and `narrative` are the horizon's budgets.
         Keys of `result`: bright (s), model (s), enclosure (s), seals (b), enforce (b), horizon (b), sharp
         (x), condensed (x), narrative (x), brights (as), enclosures (as).
    -->
    <method name="Settings">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- SettingsChange:
         Change, seal and log settings. They govern each cycle that starts from then on.
         What lowers protection is refused unless `confirmed`, and needs the hive's passphrase if it has one.
         Keys of `changes`: bright (s, optional), model (s, optional), enclosure (s, optional), seals (b,
         optional), enforce (b, optional), horizon (b, optional), sharp (x, optional), condensed (x,
         optional), narrative (x, optional).
         Keys of `result`: bright (s), model (s), enclosure (s), seals (b), enforce (b), horizon (b), sharp
         (x), condensed (x), narrative (x), brights (as), enclosures (as).
    -->
    <method name="SettingsChange">
      <arg name="changes" type="a{sv}" direction="in"/>
      <arg name="confirmed" type="b" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- SettingsLosses:
         The protection that these changes would take away, in words for the keeper. It changes nothing.
         Keys of `changes`: bright (s, optional), model (s, optional), enclosure (s, optional), seals (b,
         optional), enforce (b, optional), horizon (b, optional), sharp (x, optional), condensed (x,
         optional), narrative (x, optional).
    -->
    <method name="SettingsLosses">
      <arg name="changes" type="a{sv}" direction="in"/>
      <arg name="result" type="as" direction="out"/>
    </method>
    <!-- Spawn:
         Run a Python script as a swarmlet, and return the id of its cycle at once.
         It flies as the bee `swarmlet-NAME`, whose HOME lasts from one run to the next.
         Keys of `badges`: read (as), write (as), net (as), shell (b, optional), services (as), talk (as).
    -->
    <method name="Spawn">
      <arg name="name" type="s" direction="in"/>
      <arg name="script" type="ay" direction="in"/>
      <arg name="mission" type="s" direction="in"/>
      <arg name="badges" type="a{sv}" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Spending:
         What each bee spent on each of the last `days` days (366 at most), today included.
         Keys of `result`: day (s), bee (s), usage (a{sv}).
    -->
    <method name="Spending">
      <arg name="days" type="x" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Status:
         The daemon's state, with a warning for each thing that keeps bees home or lowers protection.
         Keys of `result`: hive (s), state (s), honey (s), enclosure (s), supervisor (s), pid (x), since (d),
         version (s), flying (x), waiting (x), warnings (as).
    -->
    <method name="Status">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Stop:
         Cut a cycle short, or drop a mission that waits, and wait for its receipt. Its work is held.
    -->
    <method name="Stop">
      <arg name="id" type="s" direction="in"/>
    </method>
    <!-- Swarmlets:
         Each flying cycle of a swarmlet, and each swarmlet that has a schedule.
         Keys of `result`: name (s), cycle (s), schedule (s).
    -->
    <method name="Swarmlets">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Undo:
         Restore what a cycle displaced, unless later edits overlap. Returns the undoing's own cycle id.
    -->
    <method name="Undo">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- Wait:
         Wait for a cycle's receipt, or for that of a queued mission's first cycle.
         A hive that is stopped meanwhile still answers, if the cycle had begun.
         Keys of `result`: id (s), bee (s), instigators (as), prompt_hash (s), started (d), ended (d), status
         (s), exit_code (x, optional), error (s), hint (s), contract (a{sv}, optional), enforced (a{sv}),
         suspended (as), reached (as), refused (a{ss}), more_hosts (b), usage (a{sv}), peak_memory (x),
         approvals (as), harvest (s), holds (as), digests (as), file_count (x), files (aa{sv}), git (b),
         dropped (as).
    -->
    <method name="Wait">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Why:
         The cycle that last wrote a path (relative to the honey), and whether it has changed since.
         Keys of `result`: cycle (a{sv}), changed_since (b).
    -->
    <method name="Why">
      <arg name="path" type="ay" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- BeeChanged:
         A bee was added, edited or removed through the API.
    -->
    <signal name="BeeChanged">
      <arg name="name" type="s"/>
    </signal>
    <!-- CycleStarted:
         A cycle is due.
    -->
    <signal name="CycleStarted">
      <arg name="id" type="s"/>
      <arg name="bee" type="s"/>
    </signal>
    <!-- CycleEnded:
         A cycle has its receipt.
    -->
    <signal name="CycleEnded">
      <arg name="id" type="s"/>
      <arg name="bee" type="s"/>
      <arg name="status" type="s"/>
    </signal>
    <!-- MissionChanged:
         A mission is now "unsent", "held", "queued", "flying", "ended" or "cancelled".
    -->
    <signal name="MissionChanged">
      <arg name="id" type="s"/>
      <arg name="bee" type="s"/>
      <arg name="state" type="s"/>
    </signal>
    <!-- InboxChanged:
         An item has begun to wait for the keeper, or has been settled.
    -->
    <signal name="InboxChanged">
      <arg name="id" type="s"/>
      <arg name="waiting" type="b"/>
    </signal>
    <!-- SettingsChanged:
         SettingsChange has changed these settings.
    -->
    <signal name="SettingsChanged">
      <arg name="names" type="as"/>
    </signal>
    <!-- Flying:
         How many cycles are due or flying.
    -->
    <property name="Flying" type="x" access="read"/>
    <!-- Paused:
         Whether missions are kept from flying.
    -->
    <property name="Paused" type="b" access="read"/>
    <!-- State:
         Either "awake", or "locked" while the vault's key is not to be had.
    -->
    <property name="State" type="s" access="read"/>
    <!-- Version:
         The version of the running daemon, which after an upgrade may be older than the one installed.
    -->
    <property name="Version" type="s" access="read"/>
    <!-- Waiting:
         How many items wait in the inbox.
    -->
    <property name="Waiting" type="x" access="read"/>
  </interface>
</node>
