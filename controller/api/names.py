"""Names that appear in the cluster, and the reference to an owner."""

import hashlib
from typing import Literal, NamedTuple

from controller.api.base import JsonObject

GROUP = "fixpoint.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

PLURALS = {
    "Connection": "connections",
    "Inbox": "inboxes",
    "NamespaceRecord": "namespacerecords",
    "Operation": "operations",
    "Receipt": "receipts",
    "Stack": "stacks",
    "Template": "templates",
}

# Written by the operator: "<name>/<uid>" of the owner that made the first call.
STARTED_AS = f"{GROUP}/started-as"
# Written by the operator: the uid of a Stack, once that has a witness.
WITNESS = f"{GROUP}/witness"
# Written by users, mostly through the command line.
RESOLVE = f"{GROUP}/resolve"
FORGET = f"{GROUP}/forget"
RECONCILE = f"{GROUP}/reconcile"
ORPHAN = f"{GROUP}/orphan"
# On a Receipt in a lender's namespace: which `resolve --done` someone with rights there has agreed to.
CONSENT = f"{GROUP}/consent"
# An answer to an approval, and who gave it. The admission policy guards both.
APPROVE = f"{GROUP}/approve"
APPROVER = f"{GROUP}/approver"
# On an owner, an Inbox or a namespace: if its Receipts are lost, its steps simply run again.
DISPOSABLE = f"{GROUP}/disposable"
CONTROL_ANNOTATIONS = (RESOLVE, FORGET, RECONCILE, ORPHAN, DISPOSABLE, APPROVE)
# Written by an Inbox that Flux or Argo CD applied.
SYNCED = f"{GROUP}/synced"
# Written by an Inbox. DELIVERY is copied into the Receipt; DEAD_LETTER fails the Operation unrun.
DELIVERY = f"{GROUP}/delivery"
DEAD_LETTER = f"{GROUP}/dead-letter"
# Written by an Inbox that keeps order: the annotation holds a Place, and the label its lane.
PLACE = f"{GROUP}/place"
LANE_LABEL = f"{GROUP}/lane"

# Label on a page of a Receipt: a hash of the name of that Receipt.
PAGE_OF_LABEL = f"{GROUP}/page-of"

FINALIZER = f"{GROUP}/cleanup"
# Annotation on a Secret that the operator made: "<Kind>/<name>" of the owner it was made for.
MADE_FOR = f"{GROUP}/made-for"
# Annotation on such a Secret: for each key that is shown only once, the run and the expression that gave it.
SOURCES = f"{GROUP}/sources"

OwnerKind = Literal["Stack", "Operation"]
_LONGEST_NAME = 253


def step_label(step: str, item: str | None) -> str:
    return step if item is None else f"{step}[{item}]"


def lender_in(spec: JsonObject, namespace: str) -> str | None:
    """For the spec of a Stack, Operation or Inbox in this namespace."""
    named: str | None = (spec.get("template") or {}).get("namespace")
    return None if named == namespace else named


class Owner(NamedTuple):
    """A Stack or Operation, by name: the uid changes on restore, the name does not.

    `lender` is the namespace of its Template, if that is not its own. Its Connections are there, and so is
    its Receipt, where whoever may write in its own namespace cannot forge a call.
    """

    kind: OwnerKind
    namespace: str
    name: str
    lender: str | None = None

    @classmethod
    def of(cls, kind: OwnerKind, namespace: str, name: str, spec: JsonObject) -> "Owner":
        return cls(kind, namespace, name, lender_in(spec, namespace))

    @property
    def home(self) -> str:
        """The namespace of its Connections and its Receipt."""
        return self.lender or self.namespace

    @property
    def unlent(self) -> "Owner":
        return self._replace(lender=None) if self.lender else self

    @property
    def receipt_name(self) -> str:
        # What follows the kind keeps the forms apart: a dash, a dot and a hash, or two dots.
        kind, full_name = self.kind.lower(), f"{self.namespace}.{self.name}" if self.lender else self.name
        name = f"{kind}{'.' if self.lender else '-'}{full_name}"
        if len(name) <= _LONGEST_NAME:
            return name
        hashed = f"{self.namespace}/{self.name}" if self.lender else self.name
        return f"{kind}.{hashlib.sha256(hashed.encode()).hexdigest()}"

    @property
    def argument(self) -> str:
        """How to name this owner on the command line."""
        return f"{self.kind.lower()}/{self.name} -n {self.namespace}"

    def wire(self) -> JsonObject:
        return {"kind": self.kind, "namespace": self.namespace, "name": self.name}

    def __str__(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"
