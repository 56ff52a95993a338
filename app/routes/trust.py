"""How far an analysis's numbers can be trusted, and certificates for single models."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.routes.common import ExperimentName, StoredId
from app.state import Server
from models.trust import (
    Certificate,
    CertificateQuery,
    Convergence,
    InformationMap,
    InformationQuery,
)
from services.analysis.certificate import certificate
from services.analysis.convergence import convergence
from services.analysis.information_map import information_map

router = APIRouter(prefix="/v1", tags=["Trust"])


@router.get("/analyses/{id}/convergence")
async def get_convergence(analysis_id: StoredId, server: Server) -> Convergence:
    """Each bound's noise floor, its curve over the number of runs, and its estimated limit.

    The first call computes and stores it. A limit never replaces the reported bound.
    """
    return await server.computing.run(convergence, server.backend, analysis_id)


@router.get("/analyses/{id}/information")
async def get_information(
    analysis_id: StoredId, query: Annotated[InformationQuery, Query()], server: Server
) -> InformationMap:
    """The information of each cell, task and sample, and the cells that leak most."""
    return await server.computing.run(information_map, server.backend, analysis_id, query)


@router.get("/experiments/{name}/certificate")
async def get_certificate(
    name: ExperimentName, query: Annotated[CertificateQuery, Query()], server: Server
) -> Certificate:
    """An upper confidence bound on the population meta-risk of one run's trained model."""
    return await server.computing.run(certificate, server.database, name, query)
