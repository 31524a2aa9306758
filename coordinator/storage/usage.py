"""The disk that jobs take, and giving back what none needs. Every function blocks."""

from coordinator.registry import Registry
from coordinator.storage.blobs import Store


def disk_by_job(registry: Registry, store: Store) -> dict[str, int]:
    """A blob that jobs share counts for each."""
    sizes = store.shelf.sizes()
    return {
        job: sum(sizes.get(digest, 0) for digest in blobs)
        for job, blobs in registry.jobs.blobs_by_job().items()
    }


def free_unused(registry: Registry, store: Store) -> None:
    def in_use() -> set[str]:
        blobs = registry.jobs.blobs_in_use()
        registry.metadata.confirm_lead()  # a successor's newest blobs are not in the registry yet
        return blobs

    store.sweep(in_use)
