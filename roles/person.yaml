description: Work that a person does, and hands in with `dispatch complete`.
adapter: manual
