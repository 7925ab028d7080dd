"""The table of project services."""

from typing import Any

from shadowd.doctor.service import DOCTOR
from shadowd.jobs.services import DECIDE, GET, LIST, RUN, SUBMIT
from shadowd.permissions.trust import TRUST
from shadowd.project.understand import UNDERSTAND
from shadowd.project.why import WHY
from shadowd.service import Service

SERVICES: tuple[Service[Any, Any], ...] = (UNDERSTAND, TRUST, DOCTOR, WHY, RUN, SUBMIT, GET, LIST, DECIDE)
