<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<node>
  <interface name="org.opencomb.Guard1">
    <!-- Check:
         The verdict on an action such as "shell:git push" or "net:external". It runs nothing, not even a
         hook.
         `auth` is "policy", "manual" or "hub", or empty for the hive's own setting.
         Keys of `result`: subject (s), decision (s), reason (s), rule (s), findings (aa{sv}).
    -->
    <method name="Check">
      <arg name="bee" type="s" direction="in"/>
      <arg name="action" type="s" direction="in"/>
      <arg name="auth" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Digest:
         What landed, waits, was refused and was spent, today and in the `days` days before.
         Keys of `result`: since (d), cycles (x), landed (aa{sv}), troubled (aa{sv}), waiting (aa{sv}),
         incidents (aa{sv}), costs (aa{sv}).
    -->
    <method name="Digest">
      <arg name="days" type="x" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Enforce:
         Enforce the local rules, or only log what they would do. Badges, the floor and the walls stand.
    -->
    <method name="Enforce">
      <arg name="enforcing" type="b" direction="in"/>
    </method>
    <!-- GuardStatus:
         Who decides and by what, with a warning for whatever would deny every call.
         Keys of `result`: enforcing (b), auth (s), hub (s), rules (x), floor (s), floor_rules (x), hooks (x),
         reviewer (s), rings (a{ss}), warnings (as).
    -->
    <method name="GuardStatus">
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- RefusedHosts:
         Up to 200 hosts that cells were turned away from in the last `days` days (31 at most), newest first.
         Keys of `result`: host (s), bee (s), why (s), times (x), last (d), cycle (s).
    -->
    <method name="RefusedHosts">
      <arg name="days" type="x" direction="in"/>
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- RuleAdd:
         Add a rule. A pattern is a regex if it starts with ^, and otherwise a glob.
         Keys of `result`: capability (s), pattern (s), decision (s), reason (s), priority (x), id (x).
    -->
    <method name="RuleAdd">
      <arg name="capability" type="s" direction="in"/>
      <arg name="pattern" type="s" direction="in"/>
      <arg name="decision" type="s" direction="in"/>
      <arg name="reason" type="s" direction="in"/>
      <arg name="priority" type="x" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- RuleRemove:
         Remove a rule, even from a registry that it makes unreadable.
    -->
    <method name="RuleRemove">
      <arg name="id" type="x" direction="in"/>
    </method>
    <!-- Rules:
         The local rules, the one that would win first.
         Keys of `result`: capability (s), pattern (s), decision (s), reason (s), priority (x), id (x).
    -->
    <method name="Rules">
      <arg name="result" type="aa{sv}" direction="out"/>
    </method>
    <!-- RulesImport:
         Take the permissions of an opencode.json, in place of those last taken under this name.
         Keys of `result`: rules (x), shadowed (aa{sv}), remarks (as).
    -->
    <method name="RulesImport">
      <arg name="name" type="s" direction="in"/>
      <arg name="content" type="s" direction="in"/>
      <arg name="result" type="a{sv}" direction="out"/>
    </method>
    <!-- Alert:
         Something for the keeper's attention. `item` names what waits in the inbox, or is empty.
    -->
    <signal name="Alert">
      <arg name="grade" type="s"/>
      <arg name="summary" type="s"/>
      <arg name="body" type="s"/>
      <arg name="item" type="s"/>
    </signal>
    <!-- Enforcing:
         False while the sealed settings say that the local rules are only logged.
    -->
    <property name="Enforcing" type="b" access="read"/>
  </interface>
</node>
