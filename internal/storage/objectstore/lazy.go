package objectstore

import (
	"sync"
	"sync/atomic"
)

// cacheOnSuccess is sync.OnceValues, except that create is called again after an error,
// whose cause, such as a credentials file that is not mounted yet, may be temporary.
func cacheOnSuccess[T any](create func() (T, error)) func() (T, error) {
	var mutex sync.Mutex
	var cached atomic.Pointer[T]
	return func() (T, error) {
		if value := cached.Load(); value != nil {
			return *value, nil
		}
		mutex.Lock()
		defer mutex.Unlock()
		if value := cached.Load(); value != nil {
			return *value, nil
		}
		value, err := create()
		if err == nil {
			cached.Store(&value)
		}
		return value, err
	}
}
