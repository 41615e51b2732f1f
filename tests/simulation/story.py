"""One owner through a storm of faults and of users' acts, then calm and a reckoning."""

from controller.api.names import STARTED_AS
from controller.api.receipt import Record
from controller.backends.postgresql.witness import WITNESS_NAME
from controller.engine import records
from tests.simulation import steps
from tests.simulation.promises import ITEMS, Promises, ref_of
from tests.simulation.world import owner_of

# Longer than the longest backoff, freeze and late COMMIT together, and than a Stack's interval.
CALM = 700


class Story:
    """What every kind of owner goes through. A subclass gives `declare`, and may add acts."""

    def __init__(self, world):
        self.world = world
        self.random = world.random
        # Most faults show in one step, and a short schedule leaves time for more of them.
        [names] = self.random.choices(("a", "ab", "abc"), weights=(70, 22, 8))
        world.skew_clocks()
        self.guards = {name: self.random.choice(world.safe_guards) for name in names}
        for _ in range(2):
            world.start_operator()
        self.manifest = self.declare()
        self.promises = Promises(world, self.manifest)
        world.billing.marks_replays = self.random.random() < 0.7
        world.trace(type(self).__name__, self.manifest)

    def once(self, name, suffix="", **step):
        if self.random.random() < 0.1:
            each = {"items": ITEMS, "key": "${item}"}
            return steps.once(name, self.guards[name], ref=f"{name}${{item}}{suffix}", forEach=each, **step)
        return steps.once(name, self.guards[name], ref=name + suffix, **step)

    def maybe(self, probability, **fields):
        return fields if self.random.random() < probability else {}

    @property
    def owner(self):
        return self.world.api.get(self.manifest["kind"], self.manifest["metadata"]["name"])

    @property
    def records(self):
        receipt = self.world.receipt(self.manifest)
        return [Record.model_validate(record) for record in receipt["spec"]["records"]] if receipt else []

    def acts(self):
        acts = [self.delete, self.apply, self.apply, self.outage, self.restore, self.resolve, self.resolve]
        return [*acts, self.rebuild] if self.world.store else acts

    def run(self):
        world = self.world
        world.fault_rate = self.random.choice((0.02, 0.05, 0.1, 0.2))
        self.apply()
        for _ in range(self.random.randrange(6)):
            world.run(self.random.choice((0.05, 0.1, 0.3, 1, 5, 25, 70)) * self.random.random())
            act = self.random.choice(self.acts())
            world.trace(act.__name__)
            act()
        world.run(self.random.choice((1, 10, 100)))
        world.trace("calm")
        world.fault_rate = 0
        self.reckon()

    def apply(self):
        # Once its Receipt has expired, an Operation is free to run again.
        if not self.promises.has_expired:
            self.world.apply(self.manifest)

    def delete(self):
        self.world.delete(self.manifest)

    def outage(self):
        what = self.random.choice(("api", "billing", "database", "store")[: 4 if self.world.store else 3])
        self.world.down_until[what] = self.world.now + self.random.choice((3, 30, 150))

    def restore(self):
        """Onto a new cluster, with no uid or status, in either order."""
        world, backup = self.world, [self.owner, self.world.receipt(self.manifest)]
        if None in backup or not backup[1]["metadata"] or "deletionTimestamp" in backup[0]["metadata"]:
            return
        self.replace_cluster()
        # An owner that no operator has seen yet cannot know that it has a past.
        backup.reverse()
        if STARTED_AS in backup[1]["metadata"].get("annotations", ()) or "status" in backup[1]:
            self.random.shuffle(backup)
        for body in backup:
            kept = {
                key: body["metadata"][key]
                for key in ("name", "labels", "annotations", "finalizers")
                if key in body["metadata"]
            }
            world.apply({"kind": body["kind"], "metadata": kept, "spec": body["spec"]})
            world.run(self.random.choice((0.01, 3)))

    def is_in_store(self):
        """Or else the store has yet to learn of it, and it would be lost with the cluster."""
        row = self.world.store.rows.get(owner_of(self.manifest).unlent)
        return self.world.is_on_store and row and not row.is_unconfirmed and (row.receipt or row.operation)

    def rebuild(self):
        """A new cluster, with the same manifests and no backup."""
        copy = self.world.api.get("Receipt", owner_of(self.manifest).receipt_name)
        is_deleting = "deletionTimestamp" in (self.owner or {}).get("metadata", ())
        if self.is_in_store() and (copy is None or "store" in copy["spec"]) and not is_deleting:
            self.replace_cluster()
            self.world.api.wipe("Receipt", WITNESS_NAME)
            self.apply()

    def replace_cluster(self):
        self.world.kill_operators()
        self.world.api.cut_off_late_writes()
        self.promises.applied_at = None
        self.world.api.wipe(self.manifest["kind"], self.manifest["metadata"]["name"])
        self.world.api.wipe("Receipt", owner_of(self.manifest).receipt_name)

    def resolve(self):
        """An honest person, who looks at the target once nothing can still land there."""
        shown = {step["name"]: step for step in (self.owner or {}).get("status", {}).get("steps", ())}
        for record in self.records if shown else ():
            direction, step = records.outstanding_direction(record), shown.get(record.step, {})
            run = direction and records.run_of(record, direction)
            entry = next((item for item in step.get("items", ()) if item["name"] == record.item), step)
            if (
                run
                and run.state == "InDoubt"
                and entry.get("attempt") == run.attempt
                and self.world.now > self.promises.quiet_at[run.attempt]
            ):
                verdict, outputs = self._truth(record, direction)
                self.world.resolve(self.manifest, record.step, verdict, record.item, **outputs)
                return True
        return False

    def _truth(self, record, direction):
        effects = self.world.effects
        if record.thing:
            found = list(self.world.billing.things("customers"))
            return ("done", {"id": found[0]}) if found else ("retry", {})
        ref = ref_of(record.step, record.item, record.per)
        if direction == "undo":
            return "retry" if effects.standing(ref) else "done", {}
        if effects.standing(ref):
            return "done", {"id": effects.latest(ref)["id"]}
        return self.random.choice(("retry", "fail")), {}

    def reckon(self):
        self.apply()
        self.settle_down()
        if self.owner is None and "retriedAt" in (self.world.receipt(self.manifest) or {}).get("spec", ()):
            # A late write may have reopened an Operation that was retried and deleted at once.
            self.apply()
            self.settle_down()
        if self.promises.has_expired:
            return
        receipt = self.world.receipt(self.manifest)["spec"]
        self.promises.check_receipt(receipt)
        if owner := self.owner:
            self.promises.check_at_rest(owner["status"])
        else:
            self.world.expect("end" in receipt, "an Operation that was applied comes to an end")
        self.world.run(0)

    def settle_down(self):
        self.world.run(CALM)
        while not self.promises.has_expired and self.resolve():
            self.world.run(CALM)
