<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
  <interface name="org.opencomb.Propolis1">
    <!-- AuditTail:
         The last `most` lines of the audit log (10,000 at most), each with its signature checked.
    -->
    <method name="AuditTail">
      <arg name="most" type="x" direction="in"/>
      <arg name="result" type="h" direction="out"/>
    </method>
    <!-- CellFreeze:
         Suspend every process of a cycle, and its clock. Returns the cycle's id.
    -->
    <method name="CellFreeze">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- CellList:
         Each cell in flight, with what it uses and the limits that the kernel holds it to.
         Sizes are in bytes and `cpu` in per cent of a core. A limit that is left out is not enforced.
         Keys of `result`: id (s), bee (s), enclosure (s), protected (b), usage (a{sv}), enforced (a{sv}).
    -->
    <method name="CellList">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- CellStop:
         As Stop, but it refuses a cycle that has no cell. Returns the cycle's id.
    -->
    <method name="CellStop">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- CellThaw:
         Let a frozen cycle go on. Returns the cycle's id.
    -->
    <method name="CellThaw">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="s" direction="out"/>
    </method>
    <!-- ExportLog:
         The whole audit log. It ends with the record of this export, so a shortened copy shows.
    -->
    <method name="ExportLog">
      <arg name="result" type="h" direction="out"/>
    </method>
    <!-- ExportReceipt:
         A cycle's receipt as it was signed: one line, which verifies with the public key alone.
    -->
    <method name="ExportReceipt">
      <arg name="id" type="s" direction="in"/>
      <arg name="result" type="ay" direction="out"/>
    </method>
    <!-- Protection:
         The vault, seals, log and rings, and the choices that suspend promises.
         `limits` are what the kernel reported for each cell in flight, or else for the last one. Of the log
         only the end is checked against its anchor: `ocomb propolis verify` reads it all.
         Keys of `result`: hive (s), public_key (s), vault (a{sv}), enclosure (s), suspended (as), unsealed
         (as), quarantined (x), audit_entries (x), audit_fault (s), limits (aa{sv}), bees (aa{sv}).
    -->
    <method name="Protection">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Prove:
         Plant canaries, try to reach them from a cell with this bee's contract, and sign the findings.
         Keys of `result`: report (a{sv}), path (s), changes (as).
    -->
    <method name="Prove">
      <arg name="bee" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Quarantine:
         The files that were found with a broken seal, oldest first. `copy` is where each one is kept.
         Keys of `result`: version (s), id (s), file (s), fault (s), time (s), copy (s).
    -->
    <method name="Quarantine">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- ReplayProof:
         Verify an earlier report and its .minisig, then prove the same bee again and compare.
         Keys of `result`: report (a{sv}), path (s), changes (as).
    -->
    <method name="ReplayProof">
      <arg name="report" type="ay" direction="in"/>
      <arg name="signature" type="ay" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Seal:
         Seal a file that Unsealed lists, if it still has that `digest`: its SHA-256, or "" for a removal.
    -->
    <method name="Seal">
      <arg name="name" type="s" direction="in"/>
      <arg name="digest" type="s" direction="in"/>
    </method>
    <!-- Taint:
         The tainted goods in the inbox. A message comes with its `text`, and the `evidence` behind it.
         Keys of `result`: item (a{sv}), text (s), evidence (s).
    -->
    <method name="Taint">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- Unsealed:
         Each file that is not as it was sealed, with its `content` now and what was `sealed`.
         Keys of `result`: name (s), fault (s), digest (s), content (ay, optional), sealed (ay, optional).
    -->
    <method name="Unsealed">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- VaultList:
         The names of the secrets.
    -->
    <method name="VaultList">
      <arg name="result" type="as" direction="out"/>
    </method>
    <!-- VaultRemove:
         Forget a secret. Cycles in flight go on with the value that they started with.
    -->
    <method name="VaultRemove">
      <arg name="name" type="s" direction="in"/>
    </method>
    <!-- VaultRotate:
         Put the vault under a new key of that `kind`. Leave empty what that kind does not need.
         With no `key_file`, a vault that has one gets a new file beside it. The old one is left as it is.
         Keys of `result`: locked (b), obstacle (s), kind (s), source (s).
    -->
    <method name="VaultRotate">
      <arg name="kind" type="s" direction="in"/>
      <arg name="key_file" type="s" direction="in"/>
      <arg name="passphrase" type="h" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- VaultSet:
         Store or replace a secret. `secret` is read to its end, and white space around it is dropped.
    -->
    <method name="VaultSet">
      <arg name="name" type="s" direction="in"/>
      <arg name="secret" type="h" direction="in"/>
    </method>
    <!-- VaultState:
         Whether the vault is open, after trying to open it, and where its key comes from.
         `kind` is "keyring", "key-file", "passphrase" or "systemd-creds".
         Keys of `result`: locked (b), obstacle (s), kind (s), source (s).
    -->
    <method name="VaultState">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- VaultUnlock:
         Open the vault. `passphrase` is read to its end, and is empty for the other kinds of key.
    -->
    <method name="VaultUnlock">
      <arg name="passphrase" type="h" direction="in"/>
    </method>
    <!-- Verify:
         Check the whole audit log, and every seal.
         Keys of `result`: intact (b), key (s), entries (x), sealed_files (x), faults (as), notes (as).
    -->
    <method name="Verify">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Locked:
         Whether the vault's key is not to be had, so that nothing can be signed or sealed.
    -->
    <property name="Locked" type="b" access="read"/>
  </interface>
</node>
