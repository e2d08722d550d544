/* An extension with a thread pool of one. A result owns its block through a second one, as C++ objects do. */
#include <Python.h>
#include <pthread.h>

typedef struct {
    PyObject_HEAD
    char **indirect;
} Result;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t asked = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
static size_t wanted;
static int delay;
static char *made;

static void *work(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!wanted) pthread_cond_wait(&asked, &lock);
        if (delay) usleep(delay);
        made = memset(malloc(wanted), 1, wanted);
        wanted = 0;
        pthread_cond_signal(&done);
    }
    return unused;
}

static void drop(Result *result) {
    free(*result->indirect);
    free(result->indirect);
    PyObject_Free(result);
}

static PyTypeObject result_type = {PyVarObject_HEAD_INIT(NULL, 0) "pooled.Result", sizeof(Result), 0, (destructor)drop};

static PyObject *compute(PyObject *module, PyObject *size) {
    Result *result = PyObject_New(Result, &result_type);
    result->indirect = malloc(sizeof made);
    pthread_mutex_lock(&lock);
    wanted = PyLong_AsSize_t(size);
    pthread_cond_signal(&asked);
    while (wanted) pthread_cond_wait(&done, &lock);
    *result->indirect = made;
    pthread_mutex_unlock(&lock);
    return (PyObject *)result;
}

static PyObject *prefetch(PyObject *module, PyObject *size) {
    pthread_mutex_lock(&lock);
    wanted = PyLong_AsSize_t(size);
    delay = 2000;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&asked);
    Py_RETURN_NONE;
}

static PyObject *wait_for_it(PyObject *module, PyObject *unused) {
    pthread_mutex_lock(&lock);
    while (wanted) pthread_cond_wait(&done, &lock);
    pthread_mutex_unlock(&lock);
    Py_RETURN_NONE;
}

/* Keeps all that it has read, where no Python object points to it. */
static PyObject *read_next(PyObject *module, PyObject *unused) {
    static char **newest;
    char **block = memset(malloc(1 << 18), 1, 1 << 18);
    *block = (char *)newest;
    newest = block;
    Py_RETURN_TRUE;
}

static PyMethodDef methods[] = {
    {"compute", compute, METH_O},
    {"prefetch", prefetch, METH_O},
    {"wait", wait_for_it, METH_NOARGS},
    {"read_next", read_next, METH_NOARGS},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "pooled", NULL, -1, methods};

PyMODINIT_FUNC PyInit_pooled(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    return PyType_Ready(&result_type) ? NULL : PyModule_Create(&definition);
}
