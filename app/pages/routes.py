"""Every page."""

from fastapi import APIRouter

from app.pages import comparison, gibbs, listing, report, signin

router = APIRouter()
for module in (signin, listing, report, comparison, gibbs):
    router.include_router(module.router)
